"""A payment's events in every order, each order on an account of its own, sent to two servers on one database."""

import asyncio
from itertools import permutations
from random import Random
from typing import NamedTuple

import aiohttp
import pytest

from tests.payments.rails.till import WITH_WEBHOOKS
from tests.support import IS_SOAK, run_sql, sample
from tillbook import usd

WELCOME = usd("3")
KEPT = {"won": usd("12.50"), "lost": 0}
"""Of $25, after half is refunded and a dispute has ended so."""


class Story(NamedTuple):
    account: str
    rail: str
    ending: str
    steps: list
    """The webhooks of a step are sent all at once."""


def stories(till, provider):
    for ending in KEPT:
        for order in [*sample(permutations(["paid", "refunded", "opened", ending]), 4, provider.name + ending), None]:
            account = "-".join([provider.name, *(order or ["together", ending])])
            till.ledger.create_account(account)
            till.ledger.grant(account, WELCOME, reason="welcome")
            payment, paid = provider.pay(till.top_up(provider, account=account))
            events = {"paid": paid, "refunded": provider.refund(payment, 1303).webhooks}
            dispute, events["opened"] = provider.dispute(payment)
            events[ending] = (provider.win if ending == "won" else provider.lose)(dispute)
            together = [webhook for webhooks in events.values() for webhook in webhooks]
            yield Story(account, provider.name, ending, [events[name] for name in order] if order else [together])


def repeated(story):
    """One of its steps once more. Whichever it is, it now comes after all the others."""
    return story._replace(steps=[Random(story.account).choice(story.steps)])


async def send(stories, servers):
    """All stories at once, and each webhook to both servers at once."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=32)) as session:

        async def post(url, webhook):
            async with session.post(url, headers=webhook.headers, data=webhook.body) as answer:
                assert answer.status == 200, await answer.text()

        async def tell(story):
            urls = [f"{server}/webhooks/{story.rail}" for server in servers]
            for webhooks in story.steps:
                await asyncio.gather(*(post(url, webhook) for webhook in webhooks for url in urls))

        await asyncio.gather(*map(tell, stories))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_every_order_and_duplication_of_a_payments_events_ends_in_the_same_balance(till, connect):
    told = [story for provider in list(map(connect, WITH_WEBHOOKS)) for story in stories(till, provider)]
    expected = {story.account: WELCOME + KEPT[story.ending] for story in told}
    assert len(expected) == 3 * 2 * ((24 if IS_SOAK else 4) + 1)  # Rails, endings, and each order or all at once.

    def balances():
        return dict(run_sql(till.database, "select id, balance from accounts where id like '%-%'"))

    with till.two_processes() as servers:
        asyncio.run(send(told, servers))
        assert balances() == expected
        asyncio.run(send(map(repeated, told), servers))
        assert balances() == expected

    credited = run_sql(till.database, "select account from entries where kind = 'grant' and payment_id is not null")
    assert sorted(account for (account,) in credited) == sorted(expected)
    assert run_sql(till.database, "select count(*) from inbox") == [(0,)]
    assert till.reviews() == [], "every dispute has had its verdict"
