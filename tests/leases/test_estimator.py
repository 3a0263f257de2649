import random
from datetime import timedelta

from tests.support import NOON
from tillbook import InvalidRequest
from tillbook.core.calls.records.calls import Hold
from tillbook.leases.estimator import Estimator
from tillbook.leases.records import Lease
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.estimate import Demand, estimate
from tillbook.providers import catalog


def outcome(work, *arguments):
    try:
        return work(*arguments)
    except InvalidRequest as refusal:
        return str(refusal)


def test_it_agrees_with_the_ledger_on_every_model():
    prices, pick = PriceBook(1, NOON, "", Settings(floor=10_000), catalog.installed()[1]), random.Random(8).choice
    names = [f"{id}/{card}" for id, provider in prices.providers.items() for card in provider.decoded()]
    assert len(names) > 1000

    def theirs(name, demand, at):
        return estimate(prices, 550, name, demand, at).amount(333)

    for model in map(prices.models.named, names):
        terms = {"price_book": 1, "markup_bps": 550, "ttl": 1, "placed_at": NOON, "expires_at": NOON}
        hold = Hold(id="hold_1", account="acme", amount=1, model=model.name, **terms)
        ours = Estimator(Lease(hold=hold, expires_at=NOON, card=model.card, floor=10_000, default_max_output_tokens=1))
        for _ in range(8):
            demand = Demand(
                input_tokens=pick([0, 1, 1234, 128_001, 200_000, 200_001, 3_000_000]),
                choices=pick([1, 1, 3]),
                tool_calls=pick([0, 0, 0, 2]),
                service_tier=pick([None, None, "batch", "priority"]),
                without=pick([(), ("1h", "audio")]),
                measured_in_bytes=pick([False, True]),
            )
            at = NOON + timedelta(hours=pick([0, 7]))
            assert outcome(ours.amount, demand, 333, at) == outcome(theirs, model.name, demand, at), model.name
