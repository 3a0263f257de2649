"""A call that goes through the ledger's own proxy is billed once, even inside `wrap` or `meter`."""

from uuid import uuid4

import pytest

from tests.batch_jobs.steps import run
from tests.clouds import clients
from tests.proxy import formats
from tests.proxy.apis import CHAT, FORMATS, GEMINI, MESSAGES, ask
from tests.proxy.formats import TEXT
from tests.support import MINI, Clock, eventually, run_sql
from tillbook import InvalidRequest, Ledger, Usage, usd
from tillbook.core.calls.operations.holds import Heartbeat
from tillbook.web.request_ids import new_request_id

HELD = {"model": MINI, "input_tokens": 100, "max_output_tokens": 100}
USAGE = Usage(input_tokens=100, output_tokens=10)


@pytest.fixture(params=["embedded", "remote", "leases"])
def app(request, till):
    """The ledger of the operator's own program."""
    if request.param == "embedded":
        yield till.ledger
    else:
        token = till.ledger.create_token("app", role="gateway").secret
        with Ledger(till.url, token=token, leases=request.param == "leases", clock=Clock()) as remote:
            yield remote


@pytest.fixture
def elsewhere():
    """The ledger of a reseller, whose provider runs Tillbook too."""
    with Ledger(":memory:") as ledger:
        ledger.create_account("own", credit_limit=usd(1))
        yield ledger


def with_id(answer, id=None):
    return answer | {"id": id or f"chatcmpl-{uuid4().hex}"}


def billed(till):
    return [charge.key_id is not None for charge in till.charges() if charge.amount or charge.cost]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", FORMATS)
def test_wrap_refuses_a_client_of_its_own_proxy(till, provider, api, stream, is_async):
    with pytest.raises(InvalidRequest, match="proxy"):
        ask(api, till.sdk(api, is_async), stream, is_async, lambda sdk: till.ledger.wrap(sdk, account=till.account))
    till.assert_free()
    assert provider.seen == []


def test_whoever_is_to_pay_and_whatever_signs_the_request(till, till_with, app):
    other = till_with()
    with till.sdk(CHAT) as client, pytest.raises(InvalidRequest, match="proxy"):
        CHAT.ask(app.wrap(client, account=other.account))
    bedrock = app.wrap(clients.boto(f"{till.url}/proxy/bedrock", till.key), account=other.account)
    with pytest.raises(InvalidRequest, match="proxy"):
        bedrock.converse(modelId="amazon.nova-micro-v1:0", messages=[{"role": "user", "content": [{"text": "Hi"}]}])
    till.assert_free()
    other.assert_free()


def test_a_call_through_another_ledgers_proxy_is_billed_in_both(till, elsewhere):
    with till.sdk(CHAT) as client:
        assert CHAT.ask(elsewhere.wrap(client, account="own")) == TEXT
        with elsewhere.meter("own", **HELD) as call:
            answer = client.chat.completions.with_raw_response.create(model=CHAT.model, messages=MESSAGES)
            call.trace(answer.headers)
            call.settle(response=answer.parse())
    till.assert_exact(2)
    assert [charge.amount for charge in elsewhere.charges("own")] == [charge.amount for charge in till.charges()]


@pytest.mark.parametrize("stream", [False, True])
def test_meter_knows_the_proxys_answer_by_its_id(till, provider, app, stream):
    id = f"chatcmpl-{uuid4().hex}"
    provider.will(
        **{"steps": lambda events: [with_id(e, id) if isinstance(e, dict) else e for e in events]}
        if stream
        else {"body": with_id}
    )
    with till.sdk(CHAT) as client, app.meter(till.account, **HELD) as call:
        if stream:
            for chunk in CHAT.create(client, True, stream_options={"include_usage": True}):
                call.feed(chunk)
        else:
            answer = CHAT.create(client).model_dump()
            assert [call.settle(response=answer).replayed for _ in range(2)] == [False, True]
    assert (call.charge.amount, billed(till), till.reviews()) == (0, [True], [])


def test_and_a_stream_that_it_leaves_while_the_proxy_reads_on(till, provider):
    id, gate = f"chatcmpl-{uuid4().hex}", provider.gate()
    provider.will(steps=lambda events: [with_id(events[0], id), gate, *events[1:]])
    with till.sdk(CHAT) as client:
        with till.ledger.meter(till.account, **HELD) as call:
            call.feed(next(chunks := CHAT.create(client, True)))
            noted = f"select 1 from holds where provider_request_id = '{id}' and key_id is not null"
            eventually(lambda: run_sql(till.database, noted))
        gate.set()
        list(chunks)
    assert (billed(till), till.reviews()) == ([True], [])


@pytest.mark.parametrize("headers", [{}, {"x-tillbook-request-id": "mine"}])
def test_and_an_answer_by_the_request_id_that_its_sdk_keeps_whoever_paid(till, till_with, app, headers):
    other = till_with()
    with till.sdk(CHAT) as client, app.meter(other.account, model="text-embedding-3-small", input_tokens=9) as call:
        call.settle(
            response=client.embeddings.create(model="text-embedding-3-small", input="Hi", extra_headers=headers)
        )
    assert (billed(till), billed(other)) == ([True], [])


def test_and_any_answer_by_its_headers_whoever_paid(till, till_with, app):
    other = till_with()
    with till.sdk(CHAT) as client, app.meter(other.account, **HELD) as call:
        chunks = CHAT.create(client, True)
        call.trace(chunks.response.headers)
        for chunk in chunks:
            call.feed(chunk)
    with till.sdk(GEMINI) as client, app.meter(other.account, **HELD | {"model": GEMINI.priced_as}) as call:
        call.settle(response=GEMINI.create(client))
    assert (billed(till), billed(other)) == ([True, True], [])


@pytest.mark.parametrize("why", ["short id", "other usage", "no proxy"])
def test_another_call_with_the_same_id_is_billed(till, provider, why):
    id = "chatcmpl-1" if why == "short id" else f"chatcmpl-{uuid4().hex}"
    with till.ledger.meter(till.account, **HELD) as call:
        if why == "no proxy":
            answer = with_id({"model": MINI, "usage": {"prompt_tokens": formats.PROMPT, "completion_tokens": 9}}, id)
            with till.ledger.meter(till.account, **HELD) as inner:
                inner.settle(response=answer)
        else:
            provider.will(body=lambda answer: with_id(answer, id))
            answer = till.post(CHAT).json()
        if why == "other usage":
            answer["usage"] = {"prompt_tokens": 77, "completion_tokens": 7}
        call.settle(response=answer)
    assert len(billed(till)) == 2


@pytest.mark.every_case_on_postgres
@pytest.mark.parametrize("known_by", ["charge", "open hold", "stored settle"])
@pytest.mark.parametrize("is_recent", [True, False])
def test_each_database_finds_the_proxys_call_from_a_warm_cache(funded, clock, known_by, is_recent):
    id, usage = uuid4().hex, USAGE
    proxys = funded.reserve(key=funded.create_key("acme").secret, request_id="r", **HELD)
    funded.heartbeat(proxys.id, usage_so_far=usage, provider_request_id=id)
    if known_by != "open hold":
        funded.settle(proxys.id, usage=usage, provider_request_id=id, defer=known_by == "stored settle")
    clock.advance(seconds=1 if is_recent else 3600)
    amounts = []
    for named in (uuid4().hex, id):
        with funded.meter("acme", **HELD) as call:
            amounts.append(
                call.settle(usage=usage, estimated=known_by == "open hold", provider_request_id=named).amount
            )
    assert [amount > 0 for amount in amounts] == [True, not (is_recent or known_by == "stored settle")]


def test_a_fallback_is_billed_after_the_proxys_stream_served_nothing(till, provider):
    provider.will(steps=lambda events: [{"error": {"message": "Overloaded"}}])
    with till.ledger.meter(till.account, **HELD) as call:
        call.trace(till.post(CHAT, stream=True).headers)
        call.settle(usage=USAGE)
    assert billed(till) == [False]


def test_and_after_it_served_an_answer_that_was_not_used(till):
    with till.ledger.meter(till.account, **HELD) as call:
        call.trace(till.post(CHAT).headers)
        call.trace({"content-type": "application/json", "x-request-id": uuid4().hex})
        call.settle(usage=USAGE)
    assert sorted(billed(till)) == [False, True]


def test_a_call_is_billed_though_it_shares_a_chosen_request_id_with_the_proxys(till):
    shared = {"x-request-id": uuid4().hex}
    with till.ledger.meter(till.account, **HELD) as call:
        till.post(CHAT, headers=shared)
        call.trace(shared)
        call.settle(usage=Usage(input_tokens=formats.PROMPT, output_tokens=formats.OUTPUT))
    assert sorted(billed(till)) == [False, True]


def test_the_proxys_answer_is_known_while_its_charge_waits_in_the_spool(till_with, provider):
    till = till_with(spool=True)
    with till.sdk(CHAT) as client, till.ledger.meter(till.account, **HELD) as call:
        with till.outage_once_held(provider):
            answer = CHAT.create(client)
        call.settle(response=answer)
    till.ledger.run_due()
    assert billed(till) == [True]


def test_and_when_the_meters_own_settle_waits_there(till_with):
    till = till_with(spool=True)
    with till.ledger.meter(till.account, **HELD) as call:
        call.trace(till.post(CHAT).headers)
        with till.outage():
            run_sql(till.database, "alter table holds rename to unreadable")
            call.settle(usage=USAGE)
            run_sql(till.database, "alter table unreadable rename to holds")
    till.ledger.run_due()
    assert (billed(till), len(till.charges())) == ([True], 2)


@pytest.mark.every_case_on_postgres
@pytest.mark.parametrize("state", ["open", "settled", "released"])
@pytest.mark.parametrize("known_by", ["request_id", "trace_ids"])
def test_each_database_finds_the_proxys_call_by_the_servers_request_id(funded, known_by, state):
    id = new_request_id()
    funded.create_account("other", credit_limit=usd(1))
    proxys = funded.reserve(
        key=funded.create_key("other").secret, request_id=id if known_by == "request_id" else "r", **HELD
    )
    run(funded, Heartbeat(hold_id=proxys.id, trace_ids=(id,) if known_by == "trace_ids" else ()))
    if state != "open":
        funded.settle(proxys.id, usage=USAGE) if state == "settled" else funded.release(proxys.id)
    with funded.meter(key=funded.create_key("acme").secret, **HELD) as call:
        call.trace({"x-request-id": id})
        assert [call.settle(usage=USAGE).amount > 0 for _ in range(2)] == [state == "released"] * 2


@pytest.mark.every_case_on_postgres
@pytest.mark.parametrize("how", ["old", "other usage", "other answer", "other stream"])
def test_a_call_is_billed_though_its_provider_echoes_the_request_id_of_another(funded, clock, how):
    id, answer = new_request_id(), uuid4().hex
    proxys = funded.reserve(key=funded.create_key("acme").secret, request_id=id, **HELD)
    if how == "other stream":
        funded.heartbeat(proxys.id, provider_request_id=answer)
    else:
        usage = Usage(input_tokens=1) if how == "other usage" else USAGE
        funded.settle(proxys.id, usage=usage, provider_request_id=answer)
    clock.advance(seconds=3600 if how == "old" else 1)
    with funded.meter("acme", **HELD) as call:
        call.trace({"x-request-id": id})
        own = uuid4().hex if how in ("other answer", "other stream") else answer
        assert call.settle(usage=USAGE, provider_request_id=own).amount > 0


def test_a_caller_cannot_choose_an_id_that_looks_like_the_servers(till):
    id = new_request_id()
    assert till.post(CHAT, headers={"x-request-id": id}).headers["x-request-id"] != id
    for header in ("x-tillbook-request-id", "idempotency-key"):
        assert till.post(CHAT, headers={header: id}).status_code == 400
    assert [charge.request_id == id for charge in till.charges()] == [False]
