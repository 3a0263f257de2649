"""Whether a call fits: in its account's credit, and in every budget that counts it."""

from msgspec.structs import replace

from tillbook.core.budgets.records import period_of
from tillbook.core.budgets.rules.ceilings import Newcomer, may_set_aside, set_aside
from tillbook.core.budgets.rules.tallies import figures_of, tally_of
from tillbook.core.outbox.rules import announce
from tillbook.engine.loaded import Book, Gauge
from tillbook.errors import AccountPaused, BudgetExceeded, InsufficientCredit, Throttled
from tillbook.money.amounts import format_usd

REFUSALS = (AccountPaused, InsufficientCredit, BudgetExceeded, Throttled)

_LONGEST_RETRY_AFTER = 60
_LEASES_SHARE = 4
"""Leases take at most a quarter, so that few calls wait for them and the last credit goes to ordinary holds."""
_BOUNDED = Newcomer()


def room(book: Book, gauges: list[Gauge], *, byok: bool) -> int | None:
    """The most that would be admitted once the leases were given back. `None` is any amount."""
    available = None if byok else book.account.available
    limits = [] if available is None else [available + book.account.leased]
    limits += [gauge.budget.limit - tally_of(book, gauge).used_by_calls for gauge in gauges if gauge.can_refuse]
    return min(limits, default=None)


def capacity(book: Book, gauges: list[Gauge], *, byok: bool) -> int | None:
    """The room that there would be if no hold were open."""
    available = None if byok else book.account.available
    limits = [] if available is None else [available + book.account.held]
    limits += [gauge.budget.limit - tally_of(book, gauge).spent for gauge in gauges if gauge.can_refuse]
    return min(limits, default=None)


def room_for_a_lease(book: Book, gauges: list[Gauge]) -> int | None:
    """The most that a new lease may take. All leases together have at most a share of what calls have left."""
    account = book.account
    limits: list[tuple[Gauge | None, int, int]] = []
    if account.available is not None:
        limits.append((None, account.available + account.leased, account.leased))
    for gauge in gauges:
        if gauge.can_refuse:
            tally = tally_of(book, gauge)
            limits.append((gauge, gauge.budget.limit - tally.used_by_calls, tally.leased))
    shares = ((left - set_aside(book, _BOUNDED, gauge)) // _LEASES_SHARE - leased for gauge, left, leased in limits)
    return min(shares, default=None)


def is_for_leases(refusal: Exception) -> bool:
    """Whether only leases stand in the call's way."""
    return isinstance(refusal, InsufficientCredit | BudgetExceeded) and refusal.leased > 0


def admit(
    book: Book,
    gauges: list[Gauge],
    amount: int,
    *,
    byok: bool,
    free: bool = False,
    priority: str = "normal",
    would_fit: int = 0,
    call: Newcomer = _BOUNDED,
    heeds_ceilings: bool = True,
) -> None:
    """Refuse an amount that does not fit. A free model always does, and a customer's own key needs no credit."""
    if book.account.paused:
        raise AccountPaused(f"Account {book.account.id!r} is paused; resume it to allow new calls.")
    if book.account.recovery_debt:
        raise _in_recovery(book, amount)
    if free:
        return
    heeds_ceilings = heeds_ceilings and may_set_aside(book)

    def aside(gauge: Gauge | None) -> int:
        return set_aside(book, call, gauge) if heeds_ceilings else 0

    lacks = [None if byok else _lack_of_credit(book, amount, aside(None), would_fit)]
    lacks += [_lack_of_budget(book, gauge, amount, aside(gauge), would_fit) for gauge in gauges if gauge.can_refuse]
    if refusals := [refusal for refusal in lacks if refusal]:
        # One that waiting cannot cure comes first, and one that only leases cause comes last.
        raise min(refusals, key=lambda refusal: (refusal.retryable, is_for_leases(refusal)))
    if priority == "low":
        for gauge in gauges:
            _throttle(book, gauge, amount)
    book.risen += gauges


def announce_refusal(book: Book, refusal: BudgetExceeded) -> None:
    """A budget that stops calls may never reach 100%, so its first refusal in a window is announced."""
    budget = book.world.budgets[refusal.budget]
    period = period_of(budget.window_at(book.world.now)[0])
    gauge = Gauge(budget, (budget.series, period, refusal.subject or ""), is_enforced=True)
    tally = tally_of(book, gauge)
    if not refusal.retryable and budget.limit >= tally.refused_at:
        book.put(replace(tally, refused_at=budget.limit + 1))
        figures = figures_of(gauge, tally, book.world.now)
        announce(
            book, "budget.refusing", str(refusal), once=(gauge.tally, budget.local_limit or budget.limit), **figures
        )


def _in_recovery(book: Book, amount: int) -> InsufficientCredit:
    account = book.account
    return InsufficientCredit(
        f"Account {account.id!r} owes {format_usd(account.recovery_debt)} for a payment that was reversed. "
        "It can make no calls until purchased credit has repaid that.",
        required=amount,
        available=min(0, account.available or 0),
        recovery_debt=account.recovery_debt,
        retryable=False,
    )


def _lack_of_credit(book: Book, amount: int, aside: int, would_fit: int) -> InsufficientCredit | BudgetExceeded | None:
    account, available = book.account, book.account.available
    if available is None or amount + aside <= available:
        return None
    would_fit = 0 if aside else would_fit
    retryable = amount <= available + account.held
    return InsufficientCredit(
        f"Account {account.id!r} has {format_usd(available)} available, and this needs {_need(amount, aside)}. "
        + _advice("add credit", retryable, would_fit),
        required=amount + aside,
        available=available,
        retryable=retryable,
        max_output_tokens=would_fit or None,
        **_leases_in_the_way(amount + aside - available, account.leased),
    )


def _lack_of_budget(book: Book, gauge: Gauge, amount: int, aside: int, would_fit: int) -> BudgetExceeded | None:
    budget, tally = gauge.budget, tally_of(book, gauge)
    available = budget.limit - tally.used
    if amount + aside <= available:
        return None
    would_fit = 0 if aside else would_fit
    retryable, resets_at = amount <= available + tally.held, budget.window_at(book.world.now)[1]
    return BudgetExceeded(
        f"{gauge} has {format_usd(max(0, available))} left of {format_usd(budget.limit)}"
        + (f" until it resets at {resets_at:%Y-%m-%dT%H:%MZ}" if resets_at else "")
        + f", and this needs {_need(amount, aside)}. "
        + _advice("raise its limit", retryable, would_fit),
        budget=budget.id,
        account=budget.account or None,
        subject=tally.subject or None,
        limit=budget.limit,
        required=amount + aside,
        available=available,
        retryable=retryable,
        resets_at=resets_at,
        max_output_tokens=would_fit or None,
        **_leases_in_the_way(amount + aside - available, tally.leased),
    )


def _leases_in_the_way(lacking: int, leased: int) -> dict[str, int]:
    return {"leased": leased} if lacking <= leased else {}


def _throttle(book: Book, gauge: Gauge, amount: int) -> None:
    budget, tally, now = gauge.budget, tally_of(book, gauge), book.world.now
    if gauge.can_refuse and (tally.used_by_calls + amount) * 100 > budget.limit * budget.throttle_at:
        resets_at = budget.window_at(now)[1]
        until_reset = int((resets_at - now).total_seconds()) + 1 if resets_at else _LONGEST_RETRY_AFTER
        raise Throttled(
            f"{gauge} keeps what is above {budget.throttle_at}% for calls of normal priority. Retry later.",
            budget=budget.id,
            account=budget.account or None,
            retry_after=min(until_reset, _LONGEST_RETRY_AFTER),
        )


def _need(amount: int, aside: int) -> str:
    more = f", with {format_usd(aside)} set aside for calls whose cost is not known yet" if aside else ""
    return format_usd(amount) + more


def _advice(remedy: str, retryable: bool, would_fit: int) -> str:
    advice = f"Retry when its open holds have closed, or {remedy}" if retryable else remedy.capitalize()
    return advice + (f", or lower the output limit to {would_fit:,} tokens." if would_fit else ".")
