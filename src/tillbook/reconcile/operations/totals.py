"""Booking the difference between a provider's totals and ours."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from tillbook.core.calls.records.rollups import TOKENS
from tillbook.core.credit.rules.grants import draw, new_grant, reissue_expired, undraw
from tillbook.core.journal.records import EntryKind, House
from tillbook.core.journal.rules import post, transfer
from tillbook.core.reviews.rules import close_review, flag
from tillbook.db.records import TILLBOOK
from tillbook.db.table import Needs
from tillbook.engine.loaded import BatchContext, LoadedAccount
from tillbook.engine.operation import Spec
from tillbook.errors import UnknownModel
from tillbook.money.amounts import format_usd
from tillbook.pricing.book import PriceBook
from tillbook.pricing.price import Markup, Price, base_price
from tillbook.pricing.terms import discount_for, discounted, markup_for
from tillbook.pricing.usage import Usage
from tillbook.reconcile.records import (
    HOUR_LONG_WRITES,
    RECONCILIATION,
    VARIANCES,
    Dated,
    Figures,
    Finding,
    Outcome,
    Variance,
    merged,
)
from tillbook.reconcile.rules.corrections import Correction, answer_to
from tillbook.reviews.records import REVIEWS, ReviewKind


class ReconcileTotal(Correction, kw_only=True, tag="reconcile_total"):
    provider: str
    day: str
    model: str
    reported: Figures
    reported_at: datetime
    ours: Figures
    price_book: int

    spec = Spec(adds_credit=True)

    @property
    def about(self) -> str:
        return f"{self.day} {self.model if '/' in self.model else self.provider}"

    @property
    def variance_id(self) -> str:
        return "\n".join((self.provider, self.day, self.model, self.account))

    def needs(self, account: LoadedAccount) -> Needs:
        yield VARIANCES.by_key(account.id, self.variance_id)

    def price_books(self, context: BatchContext) -> Iterable[int]:
        return [self.price_book]

    def apply(self, account: LoadedAccount) -> Finding | None:
        """Book the change since the last comparison. What shrinks a variance needs no approval."""
        standing = account[VARIANCES].get(self.variance_id)
        variance = replace(standing, ours=self.ours) if standing else _new(account, self)
        latest = merged(Dated(variance.reported, variance.reported_at), Dated(self.reported, self.reported_at))
        variance = replace(variance, reported=latest.figures, reported_at=latest.at)
        prices = account.context.price_books[variance.price_book]
        about, note = self.about, _in_words(variance)
        try:
            due = _owed_by_account(prices, variance) if variance.account else _owed_to_provider(prices, variance)
        except UnknownModel:
            due, note = variance.amount, f"{note}, and no price is known"
        change = due - variance.amount
        growth = abs(due) - abs(variance.amount) if due * variance.amount > 0 else abs(due)

        outcome: Outcome = "booked"
        if self.approval_above is not None:
            review = account[REVIEWS].get(variance.review_id) if variance.waiting == due else None
            outcome = answer_to(review) or ("waiting" if growth > self.approval_above else "booked")
        if not self.dry_run:
            if variance.waiting != due or outcome == "booked":
                variance = _withdrawn(account, variance, self.actor if variance.waiting == due else None)
            if outcome == "booked" and change:
                variance = _book(account, variance, change, about, self)
            elif outcome == "waiting" and not variance.review_id:
                variance = _ask(account, variance, due, f"{about}: {note}", self)
            if variance != standing:
                account.put(variance)
        is_unseen = not variance.ours.calls and not variance.account
        if not change:
            has_more = any(
                count > variance.ours.counts.get(unit, 0) for unit, count in variance.reported.counts.items()
            )
            is_unpriced = is_unseen and not due and has_more
            return Finding(kind="unseen", outcome="reported", about=about, note=note) if is_unpriced else None
        return Finding(
            kind="unseen" if is_unseen else "variance",
            outcome=outcome,
            about=about,
            account=variance.account or None,
            amount=change if variance.account else 0,
            cost=0 if variance.account else change,
            note=note,
        )


def _new(account: LoadedAccount, command: ReconcileTotal) -> Variance:
    """Its terms are fixed now, so that later prices and markups do not move it."""
    return Variance(
        id=command.variance_id,
        account=command.account,
        provider=command.provider,
        day=command.day,
        model=command.model,
        reported=command.reported,
        reported_at=command.reported_at,
        ours=command.ours,
        price_book=command.price_book,
        markup_bps=markup_for(account.context.price_books[command.price_book], account.state.markups, command.model),
    )


def _owed_to_provider(prices: PriceBook, variance: Variance) -> int:
    if variance.reported.cost is not None:
        return variance.reported.cost - (variance.ours.cost or 0)
    if _is_unused(variance.reported) and any(map(variance.ours.counts.get, TOKENS)) and variance.ours.cost:
        return -variance.ours.cost
    reported, ours = (discounted(quote, discount_for(prices, variance.model, 0)) for quote in _both(prices, variance))
    return reported.cost - ours.cost


def _owed_by_account(prices: PriceBook, variance: Variance) -> int:
    """A customer pays for usage. Where that is reported, a rate that we had wrong is the house's loss.

    A cost without tokens refunds nothing: it may be lower for a discount, or for fees that are listed apart.
    """
    has_tokens = not variance.reported.counts.keys().isdisjoint(TOKENS)
    if has_tokens and not (variance.reported.cost and _is_unused(variance.reported)):
        reported, ours = _both(prices, variance)
        return reported.amount - ours.amount
    difference = 0 if variance.reported.cost is None else variance.reported.cost - (variance.ours.cost or 0)
    if difference <= variance.ours.calls:  # Each call's cost is rounded.
        return 0
    return Markup(variance.markup_bps, 0).on(difference)


def _is_unused(reported: Figures) -> bool:
    return {"input_tokens", "output_tokens"} <= reported.counts.keys() and not any(reported.counts.values())


def _compared_units(reported: Figures) -> tuple[str, ...]:
    return (*TOKENS, HOUR_LONG_WRITES) if HOUR_LONG_WRITES in reported.counts else TOKENS


def _both(prices: PriceBook, variance: Variance) -> list[Price]:
    """Priced alike, so that what a total cannot show, such as tiers, cancels out."""
    ours = {unit: variance.ours.counts.get(unit, 0) for unit in _compared_units(variance.reported)}
    reported = {unit: variance.reported.counts.get(unit, count) for unit, count in ours.items()}
    if reported == ours:
        return [Price(0, 0)] * 2
    if not reported["input_tokens"]:
        reported |= {"cache_read_tokens": 0, "cache_write_tokens": 0, HOUR_LONG_WRITES: 0}
    noon = datetime.fromisoformat(variance.day).replace(hour=12, tzinfo=UTC)
    rates = prices.models.named(variance.model).card.rates(noon, None)
    markup = Markup(variance.markup_bps, prices.settings.floor)
    return [base_price(rates, markup, Usage.reported(counts)) for counts in (reported, ours)]


def _book(account: LoadedAccount, variance: Variance, change: int, about: str, command: ReconcileTotal) -> Variance:
    day, draws = datetime.fromisoformat(variance.day).replace(tzinfo=UTC), variance.draws
    if not variance.account:
        transfer(account, House.VARIANCE, House.PROVIDERS, change, about, day)
        return replace(variance, amount=variance.amount + change)
    details = {"corrects": about, "reason": RECONCILIATION, "actor": command.actor}
    enter = partial(post, account, EntryKind.ADJUSTMENT, House.BILLED_VARIANCE, day, None, **details)
    if change > 0:
        draws = (*draws, *draw(account, change, account.moment))
        enter()
    else:
        if returned := min(-change, sum(part.amount for part in draws)):
            draws = tuple(undraw(account, draws, returned))
            reissue_expired(account, enter())
        if rest := -change - returned:  # A grant has an entry of its own.
            new_grant(account, rest)
            enter()
    return replace(variance, amount=variance.amount + change, draws=draws)


def _ask(account: LoadedAccount, variance: Variance, due: int, note: str, command: ReconcileTotal) -> Variance:
    whose = "this account's bill" if variance.account else "provider cost"
    message = f"{note}. That changes {whose} by {format_usd(due - variance.amount)}."
    terms = {
        "about": variance.provider,
        "proposal": msgspec.to_builtins(command),
        "version": account.context.new_id(""),
    }
    return replace(
        variance, waiting=due, review_id=flag(account, ReviewKind.LARGE_CORRECTION, None, message, **terms).id
    )


def _withdrawn(account: LoadedAccount, variance: Variance, approver: str | None) -> Variance:
    """A question that has been answered or overtaken."""
    close_review(account, variance.review_id, "booked" if approver else "dismissed", approver or TILLBOOK)
    return replace(variance, waiting=None, review_id=None)


def _in_words(variance: Variance) -> str:
    reported, ours = variance.reported, variance.ours
    facts = [
        f"{count:,} {unit.replace('_', ' ')} against our {ours.counts.get(unit, 0):,}"
        for unit, count in reported.counts.items()
        if unit in _compared_units(reported) and count != ours.counts.get(unit, 0)
    ]
    if reported.cost is not None:
        facts.insert(0, f"{format_usd(reported.cost)} against our {format_usd(ours.cost or 0)}")
    return f"{variance.provider} reports {'; '.join(facts) or 'the same tokens'}"
