"""Billing one call as its provider reports it."""

from contextlib import suppress
from datetime import datetime
from fractions import Fraction

import msgspec
from msgspec import field
from msgspec.structs import replace

from tillbook.core.calls.needs import of_call
from tillbook.core.calls.records.calls import CHARGES, HOLDS, WITHDRAWN, Charge, HoldState, hold_id_of
from tillbook.core.calls.rules.billing import apply_rates, usage_digest, with_model, with_payee_of, with_terms
from tillbook.core.calls.rules.corrections import bill_correction
from tillbook.core.calls.rules.holds import call_of
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.journal.records import EntryKind
from tillbook.core.reviews.rules import close_review, flag, mend, reopen
from tillbook.db.records import TILLBOOK
from tillbook.db.table import Needs
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.operation import Spec
from tillbook.engine.records import CORRECTED_RESPONSES
from tillbook.errors import InvalidRequest, UnknownModel
from tillbook.money.amounts import format_usd
from tillbook.pricing import guesses
from tillbook.pricing.book import PriceBook
from tillbook.pricing.price import Used, model_of, requested_model
from tillbook.pricing.reported_costs import REPORTED_COSTS
from tillbook.pricing.usage import TOTALS_OF, Usage
from tillbook.reconcile.records import KIND_IN_WORDS, RECONCILIATION, ROUNDING, Finding, Kind, Outcome
from tillbook.reconcile.rules.corrections import CallCorrection, answer_to, finding_of
from tillbook.reviews.records import MAYBE_OVERCHARGED, REVIEWS, REVIEWS_ABOUT, Review, ReviewKind, review_id

GIVEN_AWAY = usage_digest(Used(amount=0))
"""The digest of a call whose caller set its price to nothing."""

_FREE_VARIANT = ":free"


class ReconcileCall(CallCorrection, kw_only=True, tag="reconcile_call"):
    provider: str
    as_of: datetime
    """When the report was made."""
    is_orphan: bool = False
    provider_request_id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    cost: int | None = None
    cost_may_be_a_fee: bool = False
    """The report leaves out what another provider billed for the call, so it lowers no cost that a response gave."""
    questions: tuple[str, ...] = ()
    """The open review items that other reports raised about this call."""

    spec = Spec(corrects_calls=True)

    def needs(self, account: LoadedAccount) -> Needs:
        yield from of_call(account.id, self.charge_id)
        yield REVIEWS_ABOUT(account.id, self.charge_id)
        for review in (approval_id(self), *self.questions):
            yield REVIEWS.by_key(account.id, review)
        yield CORRECTED_RESPONSES(account.id, self.provider_request_id or "")

    def apply(self, account: LoadedAccount) -> Finding | None:
        """A report corrects a call once, and never undoes a later report. A call that is under way is left alone."""
        hold, standing = account[HOLDS].get(hold_id_of(self.charge_id)), account[CHARGES].get(self.charge_id)
        if hold and (hold.settling or hold.state is HoldState.OPEN):
            return None
        if (hold and hold.state is HoldState.RELEASED) or (standing and standing.digest == WITHDRAWN):
            about, note = self.charge_id, "Its hold was released."
            return Finding(kind="unseen", outcome="reported", about=about, account=self.account, note=note)
        if (standing and standing.reconciled_at and self.as_of <= standing.reconciled_at) or has_later_question(
            account, self
        ):
            return None
        report = self
        if self.cost_may_be_a_fee and standing and (self.cost or 0) < (standing.reported_cost or 0):
            report = replace(self, cost=None)
        before = standing or call_of(account, account[HOLDS].find(hold_id_of(report.charge_id)))
        if report.is_orphan:
            used, call = Used(), replace(before, amount=0, cost=0, absorbed=0, usage=None, lines=(), estimated=False)
        elif standing and _agrees(standing, report):
            used, call = Used(), standing
        else:
            used = _as_reported(before, report)
            terms = (
                before if standing or not hold else with_terms(account, before, used, hold.markups, hold.alternatives)
            )
            call = _repriced(account, terms, used, report, is_billed=standing is not None)
            if hold and hold.model and hold.alternatives and not standing:
                prices, held = account.context.price_books[hold.price_book], (hold.model, *hold.alternatives)
                call = replace(call, requested_model=requested_model(prices, used, held, call.model))

        finding = None
        if kind := _kind(standing, call, report):
            finding = finding_of(kind, before, call)
            finding = replace(finding, outcome=decide(account, report, finding))
        if report.dry_run:
            return finding
        withdraw_questions(account, report, is_waiting=finding is not None and finding.outcome == "waiting")
        if finding and finding.outcome == "booked":
            call = replace(call, reconciled_at=report.as_of)
            bill_correction(account, call, used, report, RECONCILIATION, EntryKind.ADJUSTMENT)
            # A report says what a call used. It does not say whether the customer got the answer.
            answered = (ReviewKind.NEVER_SETTLED,) if call.amount else MAYBE_OVERCHARGED
            mend(account, call.id, *answered, by=report.actor or TILLBOOK)
        elif not finding and standing and (standing.reconciled_at or report.questions):
            account.put(
                replace(standing, reconciled_at=report.as_of)
            )  # Reports have disagreed, and this is the latest.
        return finding


def is_caller_priced(call: Charge) -> bool:
    has_a_price = call.amount or call.absorbed or call.cost or call.digest == GIVEN_AWAY
    return bool(has_a_price) and not call.lines and not call.estimated


def _agrees(call: Charge, command: ReconcileCall) -> bool:
    """A call with the reported usage and cost stays as it is, whatever the report calls its model."""
    return (
        (not call.estimated or call.reported_cost is not None)
        and command.cost is not None
        and abs(command.cost - call.cost) <= ROUNDING
        and all(getattr(call.usage, unit, 0) == count for unit, count in command.counts.items())
    )


def _as_reported(before: Charge, command: ReconcileCall) -> Used:
    """The call's usage with the report's counts in it. What a report cannot show stays as the response had it."""
    has_usage = command.counts or (before.usage and (before.reported_cost is not None or not is_guess(before)))
    marks = (mark.partition(": ") for mark in before.unpriced or ())
    return Used(
        usage=_overlaid(before.usage, command.counts) if has_usage else None,
        cost=None if has_usage else command.cost,
        provider=command.provider,
        served_model=command.model,
        service_tier=command.service_tier,
        provider_request_id=command.provider_request_id,
        reported_cost=_providers_figure(before, command),
        other_models=before.other_models or (),
        unrated=tuple(name for source, _, name in marks if source == command.provider and name not in guesses.ALL),
    )


def _providers_figure(before: Charge, command: ReconcileCall) -> int | None:
    """The cost from which the customer's price follows, if there is one. A row without tokens does not move it."""
    if command.cost is None or not command.counts:
        return before.reported_cost
    if before.reported_cost is None:
        was_missed = before.usage is None or before.estimated
        return command.cost if command.provider in REPORTED_COSTS and was_missed else None
    return command.cost if abs(command.cost - before.reported_cost) > ROUNDING else before.reported_cost


def _repriced(account: LoadedAccount, before: Charge, used: Used, command: ReconcileCall, *, is_billed: bool) -> Charge:
    """What the provider says that a call cost replaces our figure, but sets no price where usage does."""
    call = replace(before, provider_request_id=before.provider_request_id or used.provider_request_id)
    has_price = is_billed and (before.lines or is_caller_priced(before))
    prices = account.context.price_books[before.price_book]
    if _is_free_without_a_card(prices, command) and not is_caller_priced(before):
        call = _quoted(
            account, before, replace(used, usage=None, cost=command.cost or 0, reported_cost=None), is_billed
        )
        call = replace(call, usage=used.usage)
    elif (used.usage and not is_caller_priced(before)) or (used.cost is not None and not has_price):
        call = _quoted(account, before, used, is_billed)
        if is_billed and (call.lines, call.usage) == (before.lines, before.usage):
            call = replace(call, cost=before.cost)
    if command.cost is not None and abs(command.cost - call.cost) > ROUNDING:
        call = replace(call, cost=command.cost)
    return call


def _quoted(account: LoadedAccount, before: Charge, used: Used, is_billed: bool) -> Charge:
    """Price the usage on the terms of the model that the report names. A call with no charge has its markup already."""
    prices = account.context.price_books[before.price_book]
    model = model_of(prices, used, [before.model] if before.model else [])
    return apply_rates(
        prices, with_model(account, before, model) if is_billed else with_payee_of(account, before, model), used
    )


def _is_free_without_a_card(prices: PriceBook, command: ReconcileCall) -> bool:
    """A free variant that the price book lacks must not get the rates of the paid model, or of the one requested."""
    if not (command.model or "").endswith(_FREE_VARIANT):
        return False
    with suppress(UnknownModel):
        return not prices.models.served(command.model, (), command.provider).name.endswith(_FREE_VARIANT)
    return True


def _overlaid(usage: Usage | None, reported: dict[str, int]) -> Usage:
    """Units that the report leaves out stay as they are, or shrink with their total if they no longer fit."""
    counts = usage.counts() if usage else {}
    with suppress(InvalidRequest):
        return Usage(**counts | reported)
    shares = {unit: Fraction(reported[unit], counts[unit]) for unit in reported.keys() & counts.keys()}
    shrunk = {
        unit: int(n * min([1, *(shares.get(total, 1) for total in TOTALS_OF[unit])])) for unit, n in counts.items()
    }
    return Usage.reported(shrunk | reported)


def _kind(standing: Charge | None, call: Charge, command: ReconcileCall) -> Kind | None:
    if standing is None:
        return "crashed" if call.usage or call.cost else None
    if standing.estimated and not call.estimated and not command.is_orphan:
        return "estimated"
    if any(getattr(call, fact) != getattr(standing, fact) for fact in ("amount", "absorbed", "usage", "model")):
        return "orphan" if command.is_orphan else "usage"
    return "cost" if call.cost != standing.cost else None


def approval_id(command: ReconcileCall) -> str:
    return review_id(ReviewKind.LARGE_CORRECTION, command.charge_id, _claim(command))


def decide(account: LoadedAccount, command: ReconcileCall, finding: Finding) -> Outcome:
    """A person's answer holds for every report that says the same, whatever the limit has become."""
    if command.approval_above is None:
        return "booked"
    if answer := answer_to(account[REVIEWS].get(approval_id(command))):
        return answer
    if max(abs(finding.amount), abs(finding.cost)) <= command.approval_above:
        return "booked"
    if not command.dry_run:
        _ask(account, command, finding)
    return "waiting"


def has_later_question(account: LoadedAccount, command: ReconcileCall) -> bool:
    return any(_asked_as_of(account[REVIEWS][id]) > command.as_of for id in command.questions)


def withdraw_questions(account: LoadedAccount, command: ReconcileCall, *, is_waiting: bool) -> None:
    """Those that this report has overtaken."""
    for id in command.questions:
        if not (is_waiting and id == approval_id(command)):
            close_review(account, id, "dismissed", TILLBOOK)


def _ask(account: LoadedAccount, command: ReconcileCall, finding: Finding) -> None:
    """A report that says the same again renews the item, and reopens one that was withdrawn."""
    message = (
        f"{command.provider}'s report changes this call by {format_usd(finding.amount)} for the customer, "
        f"and by {format_usd(finding.cost)} in cost ({KIND_IN_WORDS[finding.kind]})."
    )
    proposal = msgspec.to_builtins(replace(command, questions=()))
    review = flag(
        account, ReviewKind.LARGE_CORRECTION, command.charge_id, message, proposal=proposal, version=_claim(command)
    )
    renewed = replace(review, message=message, proposal=proposal)
    if review.resolution:
        reopen(account, renewed)
    elif review.message != message or _asked_as_of(review) < command.as_of:
        account.put(renewed)


def _asked_as_of(review: Review) -> datetime:
    return msgspec.convert(review.proposal, ReconcileCall).as_of


def _claim(command: ReconcileCall) -> object:
    return command.is_orphan, command.counts, command.cost, command.model, command.service_tier
