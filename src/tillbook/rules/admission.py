"""Placing a hold: how much, and whether it fits."""

from datetime import timedelta

from tillbook.money.amounts import within_limit
from tillbook.pricing.estimate import estimate
from tillbook.pricing.terms import markup_for
from tillbook.rules.book import Book
from tillbook.rules.call_records import Hold
from tillbook.rules.commands import Reserve, labels_of
from tillbook.rules.holds import place
from tillbook.rules.keys import check_models
from tillbook.rules.limits import admit, room
from tillbook.rules.listings import payees_of
from tillbook.rules.tallies import gauges_of


def reserve(book: Book, command: Reserve) -> Hold:
    """Hold the most that the call can cost, on today's terms."""
    prices = book.world.prices
    markups, now, byok = book.account.markups, book.world.now, command.byok
    amount, limit = command.amount, command.demand.max_output_tokens
    models = [prices.models.named(name).name for name in command.model]
    check_models(command.allowed_models, models)
    gauges, payees = gauges_of(book, command, now, models), payees_of(book, command)

    free, affordable = False, 0
    if amount is None:
        estimates = [
            estimate(prices, 0 if byok else markup_for(prices, markups, model), name, command.demand, now, payees)
            for name, model in zip(command.model, models, strict=True)
        ]
        if limit is None:
            limit = prices.settings.default_max_output_tokens
        affordable = limit
        if (most := room(book, gauges, byok=byok)) is not None:
            affordable = min([limit, *(one.affordable_output(most) for one in estimates if not one.free)])
        if command.fit:
            # If nothing fits, the refusal is about the least that would do.
            limit = affordable or min(limit, 1)
        if len(estimates) > 1:
            estimates.sort(key=lambda candidate: (-candidate.amount(limit or 0), candidate.free))
            models = [candidate.model for candidate in estimates]
        amount, free = estimates[0].amount(limit), estimates[0].free
    admit(book, gauges, within_limit(amount), byok=byok, free=free, priority=command.priority, would_fit=affordable)

    hold = Hold(
        id=book.world.new_id("hold"),
        account=command.account,
        amount=0 if byok else amount,
        byok_cost=amount if byok else 0,
        model=models[0] if models else None,
        alternatives=tuple(models[1:]) or None,
        service_tier=command.demand.service_tier,
        max_output_tokens=limit,
        price_book=prices.number,
        markup_bps=0 if byok else markup_for(prices, markups, models[0] if models else None),
        markups=markups,
        payees=payees,
        ttl=command.ttl,
        idempotency_key=command.idempotency_key,
        placed_at=now,
        expires_at=now + timedelta(seconds=command.ttl),
        **labels_of(command),
    )
    return place(book, hold, gauges)
