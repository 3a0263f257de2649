"""Items of the whole service, which no account's lock or command reaches."""

import asyncio

import pytest

from tests.support import MINI
from tillbook import HoldClosed, InvalidRequest, Usage, usd
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config
from tillbook.core.calls.operations.notices import NoteProviderTrouble
from tillbook.payments.operations.facts import Observe
from tillbook.payments.records import facts
from tillbook.reviews.operations import ResolveReview


def from_processes(url, clock, *commands_of_each):
    """Each list of commands is sent by a ledger of its own, all at once."""

    async def send(ledger, commands):
        return [(await asyncio.gather(ledger.run(command), return_exceptions=True))[0] for command in commands]

    async def run():
        ledgers = [Embedded(url, load_config(None), clock, background=False) for _ in commands_of_each]
        try:
            return await asyncio.gather(*map(send, ledgers, commands_of_each))
        finally:
            for ledger in ledgers:
                await ledger.close()

    return asyncio.run(run())


def observed(*told):
    return [Observe(account="", rail="stripe", fact=fact) for fact in told]


def test_of_two_people_who_answer_at_once_one_is_refused(funded, url, clock):
    from_processes(url, clock, observed(*(facts.Doubt(payment_id=f"pi_{n}", message="Who knows?") for n in range(20))))
    ids = [item.id for item in funded.reviews()]
    answers = from_processes(url, clock, *([ResolveReview(review_id=id, actor=who) for id in ids] for who in "ab"))
    assert [sum(isinstance(one, Exception) for one in pair) for pair in zip(*answers, strict=True)] == [1] * 20


def test_crediting_a_payment_closes_its_items_but_not_a_doubt_about_its_reversal(funded, url, clock):
    paid = facts.Paid(top_up=None, payment_id="pi_1", local_amount=500, currency="USD", live=True)
    doubts = (facts.Doubt(payment_id="pi_1", message=str(reversal), reversal=reversal) for reversal in (None, "re_1"))
    from_processes(url, clock, observed(paid, *doubts))
    funded.record_payment("acme", usd(5), payment_id="pi_1", rail="stripe", actor="ann")
    items = list(funded.reviews(include_resolved=True))
    assert [item.message for item in items if not item.resolution] == ["re_1"]
    assert [item.resolved_by for item in items if item.resolution == "mended"] == ["ann"] * 2


def test_a_providers_trouble_ends_with_its_first_call_of_a_later_day(funded, url, clock):
    notes = [NoteProviderTrouble(provider=name, trouble="funds", message=name) for name in ("openai", "anthropic")]
    from_processes(url, clock, notes)
    for still_open in ({"openai", "anthropic"}, {"anthropic"}):
        funded.record("acme", model=MINI, usage=Usage(input_tokens=10))
        funded.run_due()
        assert {item.about for item in funded.reviews()} == still_open
        clock.advance(days=1)


def test_a_refused_settle_whose_response_is_then_recorded_is_billed_once(funded):
    for id in ("resp_1", "resp_2"):
        hold = funded.reserve("acme", amount=9)
        funded.release(hold.id)
        with pytest.raises(HoldClosed):
            funded.settle(hold.id, amount=5, provider_request_id=id)
    recorded = funded.record("acme", amount=5, provider_request_id="resp_1")
    items = {item.unbooked.provider_request_id: item.id for item in funded.reviews()}
    with pytest.raises(InvalidRequest, match=recorded.id):
        funded.resolve_review(items["resp_1"], book=True)
    funded.run_due()
    assert [item.id for item in funded.reviews()] == [items["resp_2"]]
