"""Comparing one call with what its provider reports, and asking a person about a large correction."""

from contextlib import suppress
from datetime import datetime
from fractions import Fraction

import msgspec
from msgspec import field
from msgspec.structs import replace

from tillbook.core.calls.records.calls import Charge
from tillbook.core.calls.rules.billing import apply_rates, usage_digest, with_model
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.reviews.rules import close_review, flag, reopen
from tillbook.db.records import TILLBOOK
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest, UnknownModel
from tillbook.money.amounts import format_usd
from tillbook.pricing import guesses
from tillbook.pricing.book import PriceBook
from tillbook.pricing.price import Used, model_of
from tillbook.pricing.reported_costs import REPORTED_COSTS
from tillbook.pricing.usage import TOTALS_OF, Usage
from tillbook.reconcile.records import AGREEMENTS, KIND_IN_WORDS, ROUNDING, Finding, Kind, Outcome
from tillbook.reconcile.rules.corrections import CallCorrection, answer_to
from tillbook.reviews.records import REVIEWS, Review, ReviewKind, review_id

GIVEN_AWAY = usage_digest(Used(amount=0))
"""The digest of a call whose caller set its price to nothing."""

_FREE_VARIANT = ":free"


class CallReport(CallCorrection, kw_only=True):
    """A provider's report about one call."""

    provider: str
    as_of: datetime
    """The time when the report was made."""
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


def is_caller_priced(call: Charge) -> bool:
    has_a_price = call.amount or call.absorbed or call.cost or call.digest == GIVEN_AWAY
    return bool(has_a_price) and not call.lines and not call.estimated


def agrees(call: Charge, report: CallReport) -> bool:
    """Return whether the call has the reported usage and cost. Then it stays, whatever the report calls its model."""
    return (
        (not call.estimated or call.reported_cost is not None)
        and report.cost is not None
        and abs(report.cost - call.cost) <= ROUNDING
        and all(getattr(call.usage, unit, 0) == count for unit, count in report.counts.items())
    )


def usage_as_reported(before: Charge, report: CallReport) -> Used:
    """Return the call's usage with the report's counts in it. What a report cannot show stays as it was."""
    has_usage = report.counts or (before.usage and (before.reported_cost is not None or not is_guess(before)))
    marks = (mark.partition(": ") for mark in before.unpriced or ())
    return Used(
        usage=_overlaid(before.usage, report.counts) if has_usage else None,
        cost=None if has_usage else report.cost,
        provider=report.provider,
        served_model=report.model,
        service_tier=report.service_tier,
        provider_request_id=report.provider_request_id,
        reported_cost=_providers_figure(before, report),
        other_models=before.other_models or (),
        unrated=tuple(name for source, _, name in marks if source == report.provider and name not in guesses.ALL),
    )


def _providers_figure(before: Charge, report: CallReport) -> int | None:
    """Return the cost from which the customer's price follows, if any. A row without tokens does not move it."""
    if report.cost is None or not report.counts:
        return before.reported_cost
    if before.reported_cost is None:
        was_missed = before.usage is None or before.estimated
        return report.cost if report.provider in REPORTED_COSTS and was_missed else None
    return report.cost if abs(report.cost - before.reported_cost) > ROUNDING else before.reported_cost


def priced_as_reported(
    account: LoadedAccount, before: Charge, used: Used, report: CallReport, *, is_billed: bool
) -> Charge:
    """Price the call as reported. The provider's cost replaces ours, but sets no price where usage does."""
    call = replace(before, provider_request_id=before.provider_request_id or used.provider_request_id)
    has_price = is_billed and (before.lines or is_caller_priced(before))
    prices = account.context.price_books[before.price_book]
    if _is_free_without_a_card(prices, report) and not is_caller_priced(before):
        call = _quoted(account, before, replace(used, usage=None, cost=report.cost or 0))
        call = replace(call, usage=used.usage)
    elif (used.usage and not is_caller_priced(before)) or (used.cost is not None and not has_price):
        call = _quoted(account, before, used)
        if is_billed and (call.lines, call.usage) == (before.lines, before.usage):
            call = replace(call, cost=before.cost)
    if report.cost is not None and abs(report.cost - call.cost) > ROUNDING:
        call = replace(call, cost=report.cost)
    return call


def _quoted(account: LoadedAccount, before: Charge, used: Used) -> Charge:
    """Price the usage on the terms of the model that the report names."""
    prices = account.context.price_books[before.price_book]
    model = model_of(prices, used, [before.model] if before.model else [])
    return apply_rates(prices, with_model(account, before, model), used)


def _is_free_without_a_card(prices: PriceBook, report: CallReport) -> bool:
    """Return whether the model is a free variant that the price book lacks. It must not get a paid model's rates."""
    if not (report.model or "").endswith(_FREE_VARIANT):
        return False
    with suppress(UnknownModel):
        return not prices.models.served(report.model, (), report.provider).name.endswith(_FREE_VARIANT)
    return True


def _overlaid(usage: Usage | None, reported: dict[str, int]) -> Usage:
    """Lay the report's counts over the usage. Other units stay, or shrink with their total if they no longer fit."""
    counts = usage.counts() if usage else {}
    with suppress(InvalidRequest):
        return Usage(**counts | reported)
    shares = {unit: Fraction(reported[unit], counts[unit]) for unit in reported.keys() & counts.keys()}
    shrunk = {
        unit: int(n * min([1, *(shares.get(total, 1) for total in TOTALS_OF[unit])])) for unit, n in counts.items()
    }
    return Usage.reported(shrunk | reported)


def kind_of_difference(standing: Charge | None, call: Charge, report: CallReport) -> Kind | None:
    if standing is None:
        return "crashed" if call.usage or call.cost else None
    if standing.estimated and not call.estimated and not report.is_orphan:
        return "estimated"
    if any(getattr(call, fact) != getattr(standing, fact) for fact in ("amount", "absorbed", "usage", "model")):
        return "orphan" if report.is_orphan else "usage"
    return "cost" if call.cost != standing.cost else None


def approval_id(report: CallReport) -> str:
    return review_id(ReviewKind.LARGE_CORRECTION, report.charge_id, _claim(report))


def decide(account: LoadedAccount, report: CallReport, finding: Finding) -> Outcome:
    """Decide whether a correction is booked. A person's answer holds for every report that says the same."""
    if report.approval_above is None:
        return "booked"
    if answer := answer_to(account[REVIEWS].get(approval_id(report))):
        return answer
    if max(abs(finding.amount), abs(finding.cost)) <= report.approval_above:
        return "booked"
    if not report.dry_run:
        _ask(account, report, finding)
    return "waiting"


def is_overtaken(account: LoadedAccount, report: CallReport, call: Charge | None) -> bool:
    """Return whether this report or a later one has had its say about the call."""
    if call and call.reconciled_at and report.as_of <= call.reconciled_at:
        return True
    agreed = account.context[AGREEMENTS].get(report.charge_id)
    # A report that agreed with one attempt still reverses it once the attempt that was served is settled.
    if agreed and (report.as_of < agreed.as_of if report.is_orphan else report.as_of <= agreed.as_of):
        return True
    return any(_asked_as_of(account[REVIEWS][id], report) > report.as_of for id in report.questions)


def withdraw_questions(account: LoadedAccount, report: CallReport, *, is_waiting: bool) -> None:
    """Dismiss the review items that this report has overtaken."""
    for id in report.questions:
        if not (is_waiting and id == approval_id(report)):
            close_review(account, id, "dismissed", TILLBOOK)


def _ask(account: LoadedAccount, report: CallReport, finding: Finding) -> None:
    """Ask a person. A report that says the same again renews the item, and reopens one that was withdrawn."""
    message = (
        f"{report.provider}'s report changes this call by {format_usd(finding.amount)} for the customer, "
        f"and by {format_usd(finding.cost)} in cost ({KIND_IN_WORDS[finding.kind]})."
    )
    proposal = msgspec.to_builtins(replace(report, questions=()))
    review = flag(
        account, ReviewKind.LARGE_CORRECTION, report.charge_id, message, proposal=proposal, version=_claim(report)
    )
    renewed = replace(review, message=message, proposal=proposal)
    if review.resolution:
        reopen(account, renewed)
    elif review.message != message or _asked_as_of(review, report) < report.as_of:
        account.put(renewed)


def _asked_as_of(review: Review, report: CallReport) -> datetime:
    return msgspec.convert(review.proposal, type(report)).as_of


def _claim(report: CallReport) -> object:
    return report.is_orphan, report.counts, report.cost, report.model, report.service_tier
