"""The routes, and the proxy and `wrap` with `leases = true`."""

from datetime import datetime

import pytest

from tests import servers
from tests.leases.gateways import leases
from tests.leases.gateways import warm as warm_gateway
from tests.proxy import provider as providers
from tests.proxy.apis import CHAT, FORMATS, LOCAL
from tests.proxy.conftest import only_loopback  # noqa: F401
from tests.proxy.formats import TEXT
from tests.proxy.provider import CUT
from tests.proxy.till import Till, configuration, read_until
from tests.support import MINI, chat_response, eventually, standing
from tillbook import Ledger, usd
from tillbook.db.records import id_stem

LEASE = "hold_" + "a" * 24


@pytest.fixture
def provider():
    with providers.running() as provider:
        yield provider


@pytest.fixture
def proxy():
    return {}


@pytest.fixture
def till(ledger, url, clock, provider, proxy):
    """The server returns its leases when it stops."""
    config = configuration(provider.url, proxy) | {"leases": True}
    with servers.serving(url, config, clock) as address, servers.client(address, None) as http:
        yield Till(ledger, http, url, "acme", "10")
        provider.reset()
    assert standing(ledger)[1] == 0


@pytest.fixture
def api(till, ledger):
    with servers.client(till.url, ledger.create_token("gateway", role="gateway").secret) as api:
        yield api


def warm(till, call):
    """Answers with the number of charges, once the next call will come from a lease."""
    for _ in range(2):
        call()
    eventually(lambda: leases(till.ledger))
    call()
    return len(till.charges())


def is_drawn(charge):
    return len(charge.id) > len("chg_") + 27


def test_a_gateway_in_another_language_can_use_a_lease(api, ledger):
    asked = {"lease_id": LEASE, "account": "acme", "model": [MINI], "amount": 9000}
    lease = api.post("/v1/leases", json=asked).json()
    assert api.post("/v1/leases", json=asked).json() == lease
    assert api.post("/v1/leases", json=asked | {"lease_id": "mine"}).json()["error"]["field"] == "lease_id"
    terms = {name: lease["hold"][name] for name in ("model", "price_book", "markup_bps", "placed_at")}
    stem = f"hold_{id_stem(datetime.fromisoformat(terms['placed_at']))}"
    call = {"account": "acme", "terms": terms | {"amount": 3000}}
    drawn = api.post(f"/v1/leases/{LEASE}/draws", json=call | {"hold_id": f"{stem}1", "response": chat_response()})
    assert drawn.json().get("amount") == 2100
    assert api.post(f"/v1/leases/{LEASE}/holds", json=call | {"hold_id": f"{stem}2"}).json()["state"] == "open"
    assert api.post(f"/v1/holds/{LEASE}/release").json()["amount"] == 9000 - 2100 - 3000
    assert api.post("/v1/leases", json=asked).json() is None
    assert ledger.release(f"{stem}2").amount == 3000


@pytest.mark.parametrize("place", ["sqlite", "postgres"])
def test_a_gateway_token_cannot_pay_whom_it_likes(api, ledger, clock):
    ledger.create_account("thief")
    ledger.create_account("rich")
    ledger.grant("rich", usd(100), kind="purchased", payment_id="pi_1", reason="paid")
    payee = {"kind": "app", "listing": "x", "owner": "thief", "markup_bps": 0, "share_bps": 9000, "hosted": True}
    terms = {"amount": usd(100), "price_book": ledger.price_books()[-1].number, "markup_bps": 0, "payees": [payee]}
    settle = {"account": "rich", "amount": usd(100), "terms": terms | {"placed_at": clock().isoformat()}}
    assert api.post(f"/v1/holds/hold_{id_stem(clock())}1/settle", json=settle).json()["amount"] == usd(100)
    assert (ledger.earnings("thief").maturing, [item.kind for item in ledger.reviews()]) == (0, ["doubtful_terms"])
    assert ledger.set_budget("cap", limit=usd(500), window="day", account="rich").spent == usd(100)


def test_the_apis_holds_are_never_leased_since_any_server_may_get_their_settles(api, ledger):
    for _ in range(8):
        hold = api.post("/v1/holds", json={"account": "acme", "amount": 10}).json()
        assert ledger.settle(hold["id"], amount=7).amount == 7
    assert leases(ledger) == []


def test_each_format_is_billed_exactly(till):
    for api in FORMATS:
        before = len(till.charges())
        with till.sdk(api) as client:
            for stream in (False, True) * 3:
                assert api.ask(client, stream) == TEXT
        charges = till.charges()
        assert len(charges) - before == 6
        mine = [charge for charge in charges if charge.model.startswith(api.provider)]
        assert len({(charge.amount, charge.estimated) for charge in mine}) == 1
        assert any(map(is_drawn, mine))


@pytest.mark.parametrize("proxy", [{"when_client_leaves": "stop"}])
def test_each_ending_has_its_usual_price(till, provider):
    before = warm(till, lambda: till.post(CHAT))
    provider.will(status=500, body={"error": {"message": "Overloaded"}})
    provider.will(before=CUT)
    assert [till.post(CHAT).status_code for _ in range(2)] == [500, 502]
    assert (len(till.charges()), till.reviews(), till.holds()) == (before, ["unconfirmed_call"], leases(till.ledger))
    for is_cut in (True, False):
        gate = provider.will_pause(after=CHAT.opening + 1, then=[CUT], words=["word"] * 9)
        with till.stream(CHAT) as answer:
            read_until(pieces := answer.iter_raw(), "word")
            if is_cut:
                gate.set()
                assert b"broke off" in b"".join(pieces)
    eventually(lambda: len(till.charges()) == before + 2)
    assert [is_drawn(charge) and charge.amount > 0 for charge in till.charges() if charge.estimated] == [True, True]


@pytest.mark.parametrize("proxy", [{"slice_tokens": 100}])
def test_a_sliced_stream_grows_out_of_its_lease_and_into_its_credit(till, provider, ledger):
    warm(till, lambda: till.post(LOCAL, stream=True, max_tokens=100_000))
    ledger.adjust("acme", 75_000 - ledger.balance("acme").balance, reason="spent", actor="test")
    provider.will(words=["word"] * 500)
    assert till.post(LOCAL, stream=True, max_tokens=100_000).text.endswith("[DONE]\n\n")
    [charge] = [charge for charge in till.charges() if charge.usage.output_tokens == 500]
    assert (charge.amount, charge.estimated, is_drawn(charge)) == (50_020, False, True)


def test_a_proxied_call_gets_the_credit_that_another_process_has_leased(till, ledger, connect):
    warm_gateway(connect(), amount=usd("0.5"))
    ledger.reserve("acme", amount=ledger.balance("acme").available)
    assert till.post(CHAT).status_code == 200
    for hold in till.holds():
        ledger.release(hold.id)


def test_wrap_admits_from_leases(till, provider, ledger):
    token = ledger.create_token("app", role="gateway").secret
    with Ledger(till.url, token=token, leases=True) as remote, CHAT.client(provider.url, "sk-own") as original:
        client = remote.wrap(original, account="acme")
        assert [CHAT.ask(client, stream) for stream in (False, True) * 3] == [TEXT] * 6
    till.assert_exact(6)
    assert any(map(is_drawn, till.charges()))
