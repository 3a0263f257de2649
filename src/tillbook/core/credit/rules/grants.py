"""Grants: drawing on them, paying into them, and undoing a draw exactly."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tillbook.core.credit.records import DEBT, Draw, Grant
from tillbook.core.credit.rules import debt, recovery
from tillbook.core.earnings.rules.earnings import charge_back
from tillbook.core.journal.records import Entry, EntryKind, House
from tillbook.core.journal.rules import move, post
from tillbook.db.need import Need
from tillbook.db.records import TILLBOOK
from tillbook.engine.loaded import Book, Source

NEVER = datetime.max.replace(tzinfo=UTC)

REISSUED_FOR = timedelta(days=30)


def expiry(grant: Grant) -> datetime:
    return grant.expires_at or NEVER


def has_expired(book: Book, grant: Grant, at: datetime) -> bool:
    return expiry(grant) <= min(at, book.world.sure_until)


def draw_order(grant: Grant) -> tuple[int, datetime, int]:
    return grant.draw_order, expiry(grant), grant.number


def live_grants(book: Book) -> list[Grant]:
    """In the order that charges draw on them."""
    grants = [grant for grant in book.grants.after(Need.LIVE_GRANTS) if grant.live]
    if len(grants) > 1:
        grants.sort(key=draw_order)
    return grants


def new_grant(book: Book, amount: int, kind: str = "promotional", **terms: object) -> None:
    """Add credit, for the entry that the caller posts next."""
    number = book.account.sequence + 1
    book.put(Grant(account=book.account.id, number=number, kind=kind, amount=amount, **terms))  # type: ignore[arg-type]
    _pay_in(book, book.grants[number], amount)


def draw(book: Book, amount: int, placed_at: datetime) -> list[Draw]:
    """Take from the grants that had not expired when the hold was placed, and borrow the rest."""
    draws = []
    for grant in live_grants(book):
        if amount and not has_expired(book, grant, placed_at):
            taken = min(amount, grant.remaining)
            change(book, grant, -taken)
            draws.append(Draw(grant.number, taken))
            amount -= taken
    if amount:
        draws.append(debt.borrow(book, amount))
    return draws


def undraw(book: Book, draws: Sequence[Draw], amount: int) -> list[Draw]:
    """Return an amount to where it came from, last draw first. Answers with the draws that stand.

    The caller posts an entry, and then passes it to `reissue_expired`.
    """
    standing = list(draws)
    returned: list[Draw] = []
    while amount:
        last = standing.pop()
        kept = max(0, last.amount - amount)
        if kept:
            standing.append(replace(last, amount=kept))
        if last.grant == DEBT:
            returned += debt.take_back(book, last.start + kept, last.start + last.amount)
        else:
            returned.append(Draw(last.grant, last.amount - kept))
        amount -= last.amount - kept
    # What comes back may repay other debt, as if that had drawn on it.
    for part in sorted(returned, key=lambda part: draw_order(book.grants[part.grant])):
        deposit(book, part.grant, part.amount)
    return standing


def deposit(book: Book, number: int, amount: int) -> None:
    """Credit first takes the place of whatever else has paid for its own source's clawback.

    What that frees is deposited in turn, through a chain of sources that may be too long to recurse on.
    """
    waiting = [Draw(number, amount)]
    while waiting:
        back = waiting.pop()
        bought_as = book.grants[back.grant].origin or back.grant
        if (source := book.short_source(bought_as)) and (part := min(back.amount, source.shortfall)):
            freed = _free(book, recovery.taking(source, bought_as, part), part)
            charge_back(book, book.source(bought_as))
            waiting += [Draw(back.grant, back.amount - part), *reversed(freed)]
        else:
            _pay_in(book, book.grants[back.grant], back.amount)


def reissue_expired(book: Book, entry: Entry) -> None:
    """Move what an entry gave back to expired grants into new promotional credit, which the customer can use."""
    by_origin: defaultdict[int | None, list[Draw]] = defaultdict(list)
    for number, amount in entry.moves:
        if number > 0 and amount > 0 and has_expired(book, grant := book.grants[number], book.moment):
            by_origin[number if grant.kind == "purchased" else grant.origin].append(Draw(number, amount))
    for origin, parts in by_origin.items():
        for part in parts:
            change(book, book.grants[part.grant], -part.amount)
        terms = {"expires_at": book.moment + REISSUED_FOR, "origin": origin, "charge_id": origin and entry.charge_id}
        new_grant(book, sum(part.amount for part in parts), "promotional", **terms)
        reason = "expired credit came back"
        post(book, EntryKind.ROLLOVER, House.PROMOTIONS, corrects=entry.id, reason=reason, actor=TILLBOOK)


def take(book: Book, source: Source, amount: int) -> None:
    """Claw back from the source's own credit, wherever it is, and then from other purchased credit. The rest is owed.

    Its credit that paid for another clawback was no recovery after all, so that clawback must be paid anew.
    """
    own = source.grant
    for grant in (book.grants[own], *(grant for grant in live_grants(book) if grant.origin == own)):
        if part := min(amount, grant.remaining):
            change(book, grant, -part)
            source, amount = recovery.taking(source, own, part), amount - part
    for other in reversed(book.reversed_sources()) if amount else ():
        lent = sum(draw.amount for draw in other.taken if draw.grant == own != other.grant)
        if part := min(amount, lent):
            charge_back(book, _take_from_others(book, recovery.taking(other, own, -part), part))
            source, amount = recovery.taking(source, own, part), amount - part
    _take_from_others(book, source, amount)


def restore(book: Book, source: Source, amount: int) -> None:
    for back in _free(book, source, amount):
        deposit(book, back.grant, back.amount)


def change(book: Book, grant: Grant, amount: int) -> None:
    remaining = grant.remaining + amount
    assert 0 <= remaining <= grant.amount
    book.put(replace(grant, remaining=remaining, live=remaining > 0, awaited=grant.awaited if remaining else 0))
    move(book, grant.number, amount)


def _pay_in(book: Book, grant: Grant, amount: int) -> None:
    """Credit repays debt first, unless its grant has expired: then `reissue_expired` moves it on."""
    if not has_expired(book, grant, book.moment):
        book.due_by(grant.expires_at)
        if book.account.recovery_debt and grant.kind == "purchased":
            amount -= recovery.repay(book, grant.number, amount)
        if repaid := min(amount, book.account.debt):
            debt.repay(book, grant.number, repaid)
            amount -= repaid
    if amount:
        change(book, grant, amount)


def _take_from_others(book: Book, source: Source, amount: int) -> Source:
    for grant in live_grants(book):
        is_usable = grant.kind == "purchased" and not has_expired(book, grant, book.moment)
        if is_usable and (part := min(amount, grant.remaining)):
            change(book, grant, -part)
            source, amount = recovery.taking(source, grant.number, part), amount - part
    return recovery.owe(book, source, amount)


def _free(book: Book, source: Source, amount: int) -> list[Draw]:
    """Undo part of a clawback: first what is still owed, then other grants, latest first, and its own last."""
    forgiven = min(amount, source.owed)
    amount -= forgiven
    freed = []
    latest_first = source.taken[::-1]
    for taken in sorted(latest_first, key=lambda draw: draw.grant == source.grant):
        if part := min(amount, taken.amount):
            source = recovery.taking(source, taken.grant, -part)
            freed.append(Draw(taken.grant, part))
            amount -= part
    recovery.owe(book, source, -forgiven)
    return freed
