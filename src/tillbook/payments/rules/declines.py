"""Deciding when a card that was declined may be tried again.

Visa allows 15 retries in 30 days, and Mastercard 10 in a day. Both forbid any after some declines. The account keeps
its declines whatever becomes of its settings and cards, so that no change of those gets round the limits.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from tillbook.core.accounts.records import Advice, AutoRefill, Card, Decline

MOST_IN_A_ROW = 3
"""Auto-refill is switched off after this many declines in a row."""

_PAUSE, _LONG_PAUSE = timedelta(hours=6), timedelta(days=1)
_MONTH = timedelta(days=30)
_MOST_OF_ONE_CARD = 8
_MOST_OF_ALL_CARDS = {timedelta(days=1): 6, _MONTH: 15}
"""An account's cards share these limits, because a card that is saved through a wallet looks like another."""
_KEPT = 30


def note(refill: AutoRefill, card: Card, advice: Advice, now: datetime, *, is_saved: bool) -> AutoRefill:
    """Record a decline. `is_saved` says that the card is still the account's saved card."""
    in_a_row = refill.declines + 1 if is_saved else len(_in_a_row(refill, card)) + 1
    pause = max(_PAUSE if in_a_row < MOST_IN_A_ROW else _LONG_PAUSE, timedelta(hours=advice.wait_hours))
    decline = Decline(card=card, at=now, until=now + pause, retry=advice.retry)
    declined = (*_still_relevant(refill, now), decline)[-_KEPT:]
    return replace(refill, declined=declined, declines=in_a_row if is_saved else refill.declines)


def forgive(refill: AutoRefill, card: Card, now: datetime, *, is_saved: bool) -> AutoRefill:
    """Forgive the declines of a card that has paid. They still count towards the limits that all cards share."""
    declined = tuple(
        replace(decline, is_forgiven=True) if decline.card.is_the_same_as(card) else decline
        for decline in _still_relevant(refill, now)
    )
    return replace(refill, declined=declined, declines=0 if is_saved else refill.declines)


def with_another_card(refill: AutoRefill, card: Card, now: datetime) -> AutoRefill:
    return replace(refill, declines=len(_in_a_row(refill, card)), paused_until=rests_until(refill, card, now))


def rests_until(refill: AutoRefill, card: Card, now: datetime) -> datetime | None:
    own = _in_a_row(refill, card)
    ends = [decline.until for decline in own]
    limits = [(own, _MONTH, _MOST_OF_ONE_CARD), *((list(refill.declined), *of) for of in _MOST_OF_ALL_CARDS.items())]
    ends += [declined[-most].at + period for declined, period, most in limits if len(declined) >= most]
    return max((end for end in ends if end > now), default=None)


def why_barred(refill: AutoRefill, card: Card) -> str | None:
    for decline in refill.declined:
        if decline.retry == "never" and decline.card.is_the_same_as(card):
            return "The bank does not allow this card to be charged again. Save another card."
        if decline.retry == "when_saved_again" and decline.card.method == card.method:
            return "The bank wants this card to be confirmed. Save it again, or save another card."
    return None


def _in_a_row(refill: AutoRefill, card: Card) -> list[Decline]:
    return [decline for decline in refill.declined if decline.card.is_the_same_as(card) and not decline.is_forgiven]


def _still_relevant(refill: AutoRefill, now: datetime) -> list[Decline]:
    return [decline for decline in refill.declined if decline.retry != "later" or decline.at + _MONTH > now]
