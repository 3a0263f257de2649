"""Placing a hold: how much, and whether it fits."""

from datetime import timedelta

from tillbook.money.amounts import within_limit
from tillbook.pricing.estimate import estimate
from tillbook.rules.accounts import admit
from tillbook.rules.book import Book
from tillbook.rules.commands import Reserve, labels_of
from tillbook.rules.lapse import track_hold
from tillbook.rules.records import Hold


def reserve(book: Book, command: Reserve) -> Hold:
    """Hold the most that the call can cost, on today's terms."""
    prices = book.world.price_books[book.world.current_price_book]
    markup_bps, now = prices.settings.markup_bps, book.world.now
    amount, limit = command.amount, command.demand.max_output_tokens

    if amount is not None:
        models = [prices.models.named(name).name for name in command.model]
        admit(book.account, amount)
    else:
        estimates = [estimate(prices, markup_bps, name, command.demand, now) for name in command.model]
        if limit is None:
            limit = prices.settings.default_max_output_tokens
        available, affordable = book.account.available, limit
        if available is not None:
            affordable = min(limit, *(candidate.affordable_output(available) for candidate in estimates))
        if command.fit and affordable:
            limit = affordable
        estimates.sort(key=lambda candidate: (-candidate.amount(limit or 0), candidate.free))
        models, amount = [candidate.model for candidate in estimates], estimates[0].amount(limit)
        admit(book.account, amount, free=estimates[0].free, would_fit=affordable)

    hold = Hold(
        id=book.world.new_id("hold"),
        account=command.account,
        amount=within_limit(amount),
        model=models[0] if models else None,
        alternatives=tuple(models[1:]) or None,
        service_tier=command.demand.service_tier,
        max_output_tokens=limit,
        price_book=prices.number,
        markup_bps=markup_bps,
        ttl=command.ttl,
        idempotency_key=command.idempotency_key,
        placed_at=now,
        expires_at=now + timedelta(seconds=command.ttl),
        **labels_of(command),
    )
    track_hold(book, hold, amount)
    book.due_by(hold.expires_at)
    return book.put(hold)
