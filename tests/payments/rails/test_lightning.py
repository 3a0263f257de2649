import asyncio
import ipaddress
import secrets
import ssl
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from tests.payments.rails.stand_ins.lightning import MACAROON, LightningStandIn, swagger
from tests.servers import client
from tests.support import in_a_loop, published
from tillbook.errors import Outage, Refusal
from tillbook.payments.rails.lightning import Lightning, Settings, read_prefix
from tillbook.payments.records.facts import Failed, Paid, Pending
from tillbook.payments.records.payments import TopUp

TOTAL = 25_501
CANCEL = ("POST", "/v2/invoices/cancel")


@pytest.fixture(scope="module")
def server():
    with LightningStandIn().running() as node:
        yield node


@pytest.fixture
def node(server):
    server.reset()
    yield server
    assert server.violations == []


def rail(node, **settings):
    return Lightning(msgspec.convert(node.settings() | settings, Settings), None)


def new_top_up(seconds_left=600):
    now = datetime.now(UTC)
    return TopUp(
        id=f"top_{secrets.token_hex(8)}",
        account="acme",
        rail="lightning",
        kind="checkout",
        amount=25_000_000,
        currency="BTC",
        rate=100_000,
        local_amount=25_000,
        local_fee=501,
        live=False,
        created_at=now - timedelta(minutes=5),
        expires_at=now + timedelta(seconds=seconds_left),
    )


async def opened(node, **settings):
    fact = await rail(node, **settings).open(top_up := new_top_up())
    return replace(top_up, state="open", url=fact.url, reference=fact.reference)


def paid(top_up, live=False):
    return Paid(top_up=top_up.id, payment_id=top_up.reference, local_amount=TOTAL, currency="BTC", live=live)


@pytest.mark.parametrize("network", ["mainnet", "testnet", "signet", "regtest"])
@in_a_loop
async def test_an_invoice_is_for_the_total_and_ends_with_its_top_up(node, network):
    node.network = network
    top_up = await opened(node)
    invoice = node.scan(top_up)
    assert top_up.url.startswith("lightning:ln")
    assert (invoice.amount_msat, invoice.description.split()[0]) == (TOTAL * 1000, top_up.id)
    assert invoice.date + invoice.expiry == pytest.approx(top_up.expires_at.timestamp(), abs=30)
    assert await rail(node).check(top_up, top_up.created_at) == []
    assert node.pay(top_up).payment_id == top_up.reference
    assert await rail(node).check(top_up, top_up.created_at) == [paid(top_up, live=network == "mainnet")]
    assert rail(node).is_live == (network == "mainnet")


@in_a_loop
async def test_a_top_up_has_one_invoice_however_often_it_is_opened(node):
    top_up = new_top_up()
    node.lose_next_answer("POST", "/v1/invoices")
    facts = await asyncio.gather(*(rail(node).open(top_up) for _ in range(3)))
    assert len(set(facts)) == len(node.invoices) == 1


@in_a_loop
async def test_the_preimage_cannot_be_had_from_the_top_up_alone(node, monkeypatch):
    top_up = new_top_up()
    first = await rail(node).open(top_up)
    monkeypatch.setattr("tests.payments.rails.stand_ins.lightning.MACAROON", "abcd")
    assert (await rail(node).open(top_up)).reference != first.reference


@in_a_loop
async def test_an_invoice_that_was_not_made_is_an_outage(node):
    node.before = lambda method, path: 503 if method == "POST" else None
    with pytest.raises(Outage, match="503"):
        await opened(node)


@in_a_loop
async def test_a_wrong_macaroon_is_named_and_is_no_outage(node):
    with pytest.raises(Refusal, match=r"rails\.lightning\.macaroon"):
        await opened(node, macaroon="abcd")


@in_a_loop
async def test_an_expired_quote_gets_no_invoice(node):
    with pytest.raises(Refusal, match="quote expired"):
        await rail(node).open(new_top_up(seconds_left=0.9))
    assert node.requests == []


@in_a_loop
async def test_an_invoice_for_another_network_or_amount_is_refused(node):
    with pytest.raises(Refusal, match="25501 satoshis on mainnet"):
        await opened(node, network="mainnet")
    top_up = await opened(node)
    with pytest.raises(Refusal, match="25000 satoshis on regtest"):
        await rail(node).open(replace(top_up, local_fee=0))


def test_prefixes_of_the_bolt11_vectors():
    if not (vectors := published("bolt11/vectors.json")):
        pytest.skip("the BOLT11 vectors are not beside this checkout")
    valid = [vector for vector in vectors if vector["valid"]]
    assert len(valid) == 15
    for vector in valid:
        network, amount = "testnet" if vector["invoice"].startswith("lntb") else "mainnet", vector["amount_msat"]
        assert read_prefix(vector["invoice"]) == (amount and (network, amount))
    invalid = {vector["why"]: read_prefix(vector["invoice"]) for vector in vectors if not vector["valid"]}
    assert invalid["Invalid multiplier"] is invalid["Malformed bech32 string (no 1)"] is None
    assert invalid["Invalid sub-millisatoshi precision."][1] % 1 != 0


@in_a_loop
async def test_only_a_settled_invoice_pays_and_never_more_than_it_asked(node):
    top_up = await opened(node)
    node.pay(top_up, local_amount=TOTAL - 1)
    assert await rail(node).check(top_up, top_up.created_at) == []
    node.pay(top_up, state="ACCEPTED")
    assert await rail(node).check(top_up, top_up.expires_at) == [Pending(top_up=top_up.id, reference=top_up.reference)]
    node.pay(top_up, local_amount=TOTAL * 2)
    assert await rail(node).check(top_up, top_up.expires_at) == [paid(top_up)]


@in_a_loop
async def test_an_expired_invoice_fails_only_once_it_is_canceled(node):
    top_up = await opened(node)
    node.before = lambda *request: 503 if request == CANCEL else None
    assert await rail(node).check(top_up, top_up.expires_at) == []
    node.before = lambda *request: None
    assert [type(fact) for fact in await rail(node).check(top_up, top_up.expires_at)] == [Failed]
    assert node.invoices[top_up.reference]["state"] == "CANCELED"


@in_a_loop
async def test_an_invoice_that_lnd_canceled_has_failed(node):
    node.abandon(top_up := await opened(node))
    assert [type(fact) for fact in await rail(node).check(top_up, top_up.created_at)] == [Failed]


@in_a_loop
async def test_a_payment_can_beat_the_cancellation(node):
    top_up = await opened(node)

    def pay_first(*request):
        if request == CANCEL:
            node.pay(top_up)

    node.before = pay_first
    assert await rail(node).check(top_up, top_up.expires_at) == [paid(top_up)]


@in_a_loop
async def test_an_invoice_that_the_node_has_lost_is_not_taken_for_unpaid(node):
    top_up = await opened(node)
    node.invoices.clear()
    with pytest.raises(Refusal, match="404"):
        await rail(node).check(top_up, top_up.expires_at)


@pytest.mark.parametrize(
    ("document", "path", "buffer_bps", "rate"),
    [
        ('{"data": {"amount": "100000.00"}}', "data.amount", 0, 100_000),
        ('{"data": {"amount": "100000.00"}}', "data.amount", 150, 101_500),
        ('{"usd": 30000}', "usd", 0, 333_334),
        ('{"usd": 30000}', "usd", 200, 340_000),
        ('{"usd": 1e5}', "usd", 0, 100_000),
        ('{"usd": 99999.99999999999999999}', "usd", 0, 100_001),
        ('{"result": {"c": ["50000.0", "1"]}}', "result.c.0", 0, 200_000),
    ],
)
@in_a_loop
async def test_the_rate_is_exact_and_rounded_up_once(node, document, path, buffer_bps, rate):
    node.price = document
    assert (await rail(node, price_path=path, buffer_bps=buffer_bps).offer()).rate == rate


@pytest.mark.parametrize(
    ("complaint", "prices"),
    [
        ("not from \\$1,000 to", ["0", "-100000", '"0.00001"', "999.99", "10000001"]),
        ("no number at 'usd.0'", ["null", "true", '"NaN"', '"soon"', "{}", "1e999999999", '"97000,50"', ""]),
        ("cannot be read", ["<html>"]),
    ],
)
@in_a_loop
async def test_a_price_that_makes_no_sense_is_refused(node, complaint, prices):
    for price in prices:
        node.price = f'{{"usd": [{price}]}}'
        with pytest.raises(Refusal, match=complaint):
            await rail(node, price_path="usd.0").rate()


def self_signed(path):
    """Like LND's: its own authority. The key goes beside it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("O=lnd autogenerated cert")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(certificate.public_bytes(pem))
    path.with_suffix(".key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return str(path)


@in_a_loop
async def test_only_the_nodes_own_certificate_is_trusted(node, tmp_path):
    async def pipe(reader, writer):
        while data := await reader.read(65_536):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        from_node, to_node = await asyncio.open_connection(*node.url.removeprefix("http://").split(":"))
        await asyncio.gather(pipe(reader, to_node), pipe(from_node, writer))

    own, tls = self_signed(tmp_path / "tls.cert"), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(own, tmp_path / "tls.key")
    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls) as front:
        base_url = f"https://127.0.0.1:{front.sockets[0].getsockname()[1]}"
        for other in (None, self_signed(tmp_path / "other.cert")):
            with pytest.raises(Refusal, match=r"LND's certificate is not trusted \(self.signed"):
                await opened(node, base_url=base_url, tls_cert=other)
        with pytest.raises(Refusal, match="tls_cert cannot be read: No such file"):
            await opened(node, base_url=base_url, tls_cert=str(tmp_path / "absent.cert"))
        assert node.requests == []
        assert (await opened(node, base_url=base_url, tls_cert=own)).reference in node.invoices


@pytest.mark.parametrize(
    ("name", "value"), [("macaroon", "invoice.macaroon"), ("base_url", "127.0.0.1:8080"), ("buffer_bps", -1)]
)
def test_a_bad_setting_is_named(node, name, value):
    with pytest.raises(msgspec.ValidationError, match=name):
        rail(node, **{name: value})


@pytest.mark.parametrize("body", [{"value_msats": "1000"}, {"value_msat": 1000}, {"value": "1.5"}])
def test_the_stand_in_notices_what_the_swagger_files_forbid(node, body):
    if not swagger("lightning"):
        pytest.skip("LND's swagger files are not beside this checkout")
    with client(node.url, token=None) as caller:
        caller.post("/v1/invoices", json=body, headers={"grpc-metadata-macaroon": MACAROON})
    assert node.violations.pop().startswith("/v1/invoices: ")
