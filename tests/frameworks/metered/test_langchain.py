import asyncio
import gc
from functools import reduce
from operator import add

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import ConfigurableField
from langchain_deepseek import ChatDeepSeek
from langchain_google_genai import ChatGoogleGenerativeAI, GoogleGenerativeAIEmbeddings
from langchain_groq import ChatGroq
from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings

from tests.frameworks.metered import common
from tests.frameworks.metered.common import ASK, Place, assert_billed_as_by_the_proxy, weather
from tillbook import AsyncLedger, InsufficientCredit, InvalidRequest, TillbookError, usd
from tillbook.frameworks.langchain import metered

MODELS = {
    "chat": lambda url, key: ChatOpenAI(model=common.GPT, base_url=f"{url}/openai/v1", api_key=key),
    "responses": lambda url, key: ChatOpenAI(
        model=common.GPT, base_url=f"{url}/openai/v1", api_key=key, use_responses_api=True
    ),
    "claude": lambda url, key: ChatAnthropic(model=common.CLAUDE, base_url=f"{url}/anthropic", api_key=key),
    "gemini": lambda url, key: ChatGoogleGenerativeAI(model=common.GEMINI, base_url=f"{url}/google", api_key=key),
}
EMBEDDINGS = {
    "openai": lambda url, key: OpenAIEmbeddings(
        model="text-embedding-3-small", base_url=f"{url}/openai/v1", api_key=key, check_embedding_ctx_length=False
    ),
    "gemini": lambda url, key: GoogleGenerativeAIEmbeddings(
        model="gemini-embedding-001", base_url=f"{url}/google", api_key=key
    ),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


@pytest.fixture(scope="module")
def run():
    """LangChain shares its connections among models, so they need one event loop."""
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def both(till, proxied, provider):
    def models(make, **terms):
        own = metered(till.ledger, make(provider, "key"), account=till.account, **terms)
        return own, make(f"{proxied.url}/proxy", proxied.key)

    return models


def use_in_every_way(model, run):
    async def asynchronously():
        await model.ainvoke(ASK)
        await model.abatch([ASK, ASK])
        await model.with_structured_output(Place).ainvoke(ASK)
        assert [chunk async for chunk in model.astream(ASK)]
        assert [event async for event in model.astream_events(ASK)]

    model.invoke(ASK)
    model.batch([ASK, ASK])
    assert list(model.stream(ASK))
    assert model.with_structured_output(Place).invoke(ASK) == Place(city="Oslo")
    create_agent(model, [weather]).invoke({"messages": [ASK]})
    run(asynchronously())


@each_model
def test_every_use_is_billed_as_by_the_proxy(make, both, till, proxied, paid_calls, run):
    for model in both(make):
        use_in_every_way(model, run)

    assert_billed_as_by_the_proxy(till, proxied, paid_calls)
    assert len(till.charges()) == 13
    assert all(charge.usage.cache_read_tokens for charge in till.charges())


@pytest.mark.parametrize("make", EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_embeddings_are_billed_as_by_the_proxy(make, both, till, proxied, paid_calls, run):
    for model in both(make):
        model.embed_query(ASK)
        run(model.aembed_documents([ASK]))

    assert_billed_as_by_the_proxy(till, proxied, paid_calls)


def test_a_legacy_model_is_billed_as_by_the_proxy(both, till, proxied, paid_calls, run):
    for model in both(lambda url, key: OpenAI(base_url=f"{url}/openai/v1", api_key=key)):
        model.invoke(ASK)
        run(model.ainvoke(ASK))

    assert_billed_as_by_the_proxy(till, proxied, paid_calls)


@each_model
def test_a_stream_that_is_left_is_billed_in_full(make, both, till, proxied, paid_calls, run):
    own, through_the_proxy = both(make)

    async def leave():
        await anext(stream := own.astream(ASK))
        await stream.aclose()
        await asyncio.to_thread(common.bills, till)

    next(own.stream(ASK))
    run(leave())
    through_the_proxy.batch([ASK, ASK])

    assert_billed_as_by_the_proxy(till, proxied, paid_calls)


@each_model
def test_a_model_that_is_rebuilt_or_outlives_its_original_stays_metered(make, till, provider):
    model = metered(till.ledger, make(provider, "key"), account=till.account)
    gc.collect()
    model.configurable_fields(temperature=ConfigurableField("heat")).invoke(ASK, {"configurable": {"heat": 1}})
    model.model_copy(update={"temperature": 1}).invoke(ASK)

    assert len(till.charges()) == 2


def test_the_clients_that_deepseek_makes_for_strict_tools_are_metered(till, provider, monkeypatch):
    monkeypatch.setattr("langchain_deepseek.chat_models.DEFAULT_API_BASE", f"{provider}/deepseek/v1")
    monkeypatch.setattr("langchain_deepseek.chat_models.DEFAULT_BETA_API_BASE", f"{provider}/deepseek/beta")
    original = ChatDeepSeek(model="deepseek-v4-pro", api_base=f"{provider}/deepseek/v1", api_key="key")
    model = metered(till.ledger, original, account=till.account, provider="deepseek")

    strict = model.bind_tools([weather], strict=True)
    strict.invoke(ASK)

    assert strict.bound.root_client.base_url.path == "/deepseek/beta/"
    assert till.charge().model == "deepseek/deepseek-v4-pro"


@each_model
def test_a_refusal_stops_the_call_and_its_retries_and_fallbacks(make, broke, provider, paid_calls, run):
    model = metered(broke.ledger, make(provider, "key"), account=broke.account)
    spare = MODELS["chat"](provider, "key")
    given_whole = metered(broke.ledger, make(provider, "key").with_fallbacks([spare]), account=broke.account)

    for one in (model, model.with_retry(wait_exponential_jitter=False), model.with_fallbacks([spare]), given_whole):
        with pytest.raises(InsufficientCredit):
            one.invoke(ASK)
        with pytest.raises(InsufficientCredit):
            run(one.ainvoke(ASK))
        with pytest.raises(InsufficientCredit):
            next(one.stream(ASK))
    assert paid_calls == []


def in_an_agent(model, spare):
    agent = create_agent(model, middleware=[ModelFallbackMiddleware(spare)])
    return (lambda text: {"messages": [text]}) | agent


LATER_FALLBACKS = {
    "tools": lambda model, spare: model.bind_tools([weather]).with_fallbacks([spare.bind_tools([weather])]),
    "structured": lambda model, spare: model.with_structured_output(Place).with_fallbacks(
        [spare.with_structured_output(Place, include_raw=True)]
    ),
    "chain": lambda model, spare: (model | StrOutputParser()).with_fallbacks([spare | StrOutputParser()]),
    "retries": lambda model, spare: model.with_retry(stop_after_attempt=1).with_fallbacks([spare.with_retry()]),
    "agent": in_an_agent,
}


@pytest.mark.parametrize("join", LATER_FALLBACKS.values(), ids=LATER_FALLBACKS)
def test_a_fallback_that_is_added_later_is_refused_or_billed(join, broke, provider, paid_calls):
    failing = ChatOpenAI(model=common.GPT, base_url=f"{provider}/broken/v1", api_key="key", max_retries=0)
    chain = join(metered(broke.ledger, failing, account=broke.account, user="ann"), MODELS["chat"](provider, "key"))

    with pytest.raises(InsufficientCredit):
        chain.invoke(ASK)
    assert paid_calls == []
    broke.ledger.grant(broke.account, usd(5), reason="paid")
    chain.invoke(ASK)
    assert (broke.charge().user, len(paid_calls)) == ("ann", 2)


@pytest.mark.parametrize("chosen", ["default", "made", "lazy"])
def test_an_alternative_is_billed_to_the_same_customer(chosen, till, provider):
    model = metered(till.ledger, MODELS["chat"](provider, "key"), account=till.account, user="ann")
    others = {"made": MODELS["claude"](provider, "key"), "lazy": lambda: MODELS["claude"](provider, "key")}
    model.configurable_alternatives(ConfigurableField("llm"), **others).invoke(ASK, {"configurable": {"llm": chosen}})

    assert [(one.user, "claude" in one.model) for one in till.charges()] == [("ann", chosen != "default")]


def test_a_fallback_has_its_own_provider_and_is_on_the_operators_key(till, provider):
    failing = ChatOpenAI(model="deepseek-v4-pro", base_url=f"{provider}/broken/v1", api_key="key", max_retries=0)
    model = metered(till.ledger, failing, account=till.account, provider="deepseek", byok=True)
    model.with_fallbacks([MODELS["claude"](provider, "key")]).invoke(ASK)

    assert (till.charge().model, till.charge().byok) == (f"anthropic/{common.CLAUDE}", False)


@each_model
def test_an_outage_stops_the_call(make, both, till, paid_calls):
    model = both(make)[0]
    with till.outage(), pytest.raises(TillbookError):
        model.invoke(ASK)
    assert paid_calls == []


@pytest.mark.parametrize("name", ["chat", "responses", "gemini"])
def test_the_output_is_bounded_by_the_credit(name, broke, provider, paid_calls):
    broke.ledger.grant(broke.account, usd("0.05"), reason="trial")
    metered(broke.ledger, MODELS[name](provider, "key"), account=broke.account).invoke(ASK)

    assert 0 < common.output_limit(paid_calls[0]) < 20_000


def test_the_interactions_of_gemini_do_not_go_round_the_meter(till, provider, paid_calls, run):
    original = MODELS["gemini"](provider, "key").model_copy(update={"use_interactions_api": True})
    model = metered(till.ledger, original, account=till.account)

    with pytest.raises(InvalidRequest, match="cannot be metered"):
        model.invoke(ASK)
    with pytest.raises(InvalidRequest, match="cannot be metered"):
        run(model.ainvoke(ASK))
    assert paid_calls == []


def test_an_async_ledger_bills_async_calls_and_refuses_the_others(till, provider, paid_calls, run):
    async def use():
        async with AsyncLedger(till.database, background=False) as ledger:
            model = metered(ledger, MODELS["chat"](provider, "key"), account=till.account, user="ann")
            await model.ainvoke(ASK)
            with pytest.raises(InvalidRequest, match="only async"):
                model.invoke(ASK)

    run(use())
    assert (till.charge().user, len(paid_calls)) == ("ann", 1)


def test_what_cannot_be_metered_is_refused_and_the_original_is_untouched(till, provider):
    model = metered(till.ledger, original := MODELS["chat"](provider, "key"), account=till.account)
    groq = ChatGroq(model="llama", base_url=f"{provider}/groq", api_key="key")

    for given, cause in ((model, "already metered"), (groq, "ChatGroq cannot"), (original | str, "Sequence cannot")):
        with pytest.raises(InvalidRequest, match=cause):
            metered(till.ledger, given, account=till.account)
    with pytest.raises(InvalidRequest, match="account"):
        metered(till.ledger, original)
    original.invoke(ASK)
    till.assert_free()


@each_model
@pytest.mark.parametrize("is_stream", [False, True])
def test_record_reads_a_message(make, is_stream, till, proxied):
    model = make(f"{proxied.url}/proxy", proxied.key)
    message = reduce(add, model.stream(ASK, **usage_in_streams(model))) if is_stream else model.invoke(ASK)
    till.ledger.record(till.account, response=message)

    common.assert_read_as_by_the_proxy(till, proxied)


def usage_in_streams(model):
    return {"stream_usage": True} if isinstance(model, ChatOpenAI) and not model.use_responses_api else {}


def test_meter_marks_a_message_whose_searches_are_not_counted(till, provider):
    with till.ledger.meter(till.account, model=common.GPT, input_tokens=100, max_output_tokens=100) as call:
        call.settle(response=MODELS["responses"](provider, "key").bind_tools([{"type": "web_search"}]).invoke(ASK))

    assert (till.charge().estimated, till.charge().usage.cache_read_tokens) == (True, 8)


def test_a_message_without_usage_is_not_free(till, provider):
    message = reduce(add, MODELS["chat"](provider, "key").stream(ASK))
    message.usage_metadata = None
    with pytest.raises(InvalidRequest, match="no usage"):
        till.ledger.record(till.account, response=message)


def test_the_guide(till, provider, monkeypatch):
    assert [charge.user for charge in common.follow_guide("LangChain", till, provider, monkeypatch)] == ["u_42"] * 2
