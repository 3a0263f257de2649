"""Lightning: invoices of your own LND node, at a bitcoin price that is locked when the top-up is made."""

import hashlib
import hmac
import math
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from tillbook.config.section import check_url
from tillbook.errors import InvalidRequest, Outage, Refusal
from tillbook.money.amounts import exact_dollars
from tillbook.money.currencies import PAR
from tillbook.outside import Answer, Api, ServerError, call
from tillbook.payments.rails.rail import Rail, RailSettings, Window
from tillbook.payments.records.facts import Fact, Failed, Opened, Paid, Pending
from tillbook.payments.records.payments import TopUp

_NETWORKS = {"bc": "mainnet", "tb": "testnet", "tbs": "signet", "bcrt": "regtest"}
_MILLISATOSHIS: dict[str, int | Fraction] = {"": 10**11, "m": 10**8, "u": 10**5, "n": 100, "p": Fraction(1, 10)}
_MIN_PRICE, _MAX_PRICE = 1_000, 10_000_000
"""A bitcoin's price in dollars. One outside these is more likely another field or coin, or a rate upside down."""
_MEMO = re.compile(r"(top_\w+)(?: ([\w-]+))?", re.ASCII)
"""The top-up's id and its stamp. Invoices of 0.1.0 have no stamp."""
_SETTLES_WITHIN = timedelta(days=1)
"""An invoice can settle this long after it is made. It expires sooner, but a payment under way may be held up."""
_BAD_MACAROON = re.compile(
    rb'verification failed|"permission denied"|cannot (get|retrieve) macaroon|encoded macaroon|unmarshal v[12]'
)
"""LND gives a wrong macaroon the status of an outage, so only its words tell the two apart."""
_INVOICE, _PAGE = "/v1/invoice", 500


class Settings(RailSettings, frozen=True, kw_only=True):
    base_url: str
    macaroon: str
    tls_cert: str | None = None
    network: Literal["mainnet", "testnet", "signet", "regtest"]
    price_url: str
    price_path: str
    buffer_bps: Annotated[int, Meta(ge=0, le=5000)] = 0

    def __post_init__(self) -> None:
        check_url("base_url", self.base_url)
        check_url("price_url", self.price_url)
        if not re.fullmatch(r"([0-9a-fA-F]{2})+", self.macaroon):
            raise ValueError("macaroon must be hex on one line, such as `xxd -p -c 9999 invoice.macaroon` prints")


class _Added(Struct):
    payment_request: str


class _Invoice(Struct):
    r_hash: bytes
    payment_request: str
    state: Literal["OPEN", "ACCEPTED", "SETTLED", "CANCELED"]
    value_msat: int
    amt_paid_msat: int = 0
    memo: str = ""
    settle_date: int = 0


class _Invoices(Struct):
    invoices: list[_Invoice] = []
    last_index_offset: int = 0


class _Node(Api):
    def __init__(self, settings: Settings) -> None:
        super().__init__("LND", settings.base_url, {"grpc-metadata-macaroon": settings.macaroon})
        self._certificate = Path(settings.tls_cert) if settings.tls_cert else None

    async def call(self, *request: Any, json: object = None, **options: Any) -> Answer:
        try:  # The file is read each time, since LND renews it.
            trust = ssl.create_default_context(cafile=self._certificate.expanduser()) if self._certificate else True
        except OSError as error:
            raise Refusal(f"rails.lightning.tls_cert cannot be read: {error.strerror}.") from None
        try:
            return await super().call(*request, json=msgspec.to_builtins(json), ssl=trust, **options)
        except ServerError as error:
            if _BAD_MACAROON.search(error.answer.body):
                raise Refusal("LND refuses rails.lightning.macaroon. Give this node's invoice.macaroon.") from None
            raise


class Lightning(Rail[Settings]):
    name = "lightning"
    label = "Bitcoin, by Lightning"
    decimals: ClassVar = {"BTC": 8}
    open_for = timedelta(minutes=15)
    checked_every = timedelta(seconds=3)
    needs_return_url = False
    lists_other_sales = False
    finds_payments = True

    def __init__(self, settings: Settings, public_url: str | None) -> None:
        super().__init__(settings, public_url, is_live=settings.network == "mainnet")
        self._node = _Node(settings)

    async def rate(self) -> int:
        answer = await call("The source of the bitcoin price", "GET", self.settings.price_url)
        price = _read_price(answer, self.settings.price_path)
        return math.ceil(PAR / price * (10_000 + self.settings.buffer_bps) / 10_000)

    async def open(self, top_up: TopUp) -> Opened:
        # By the real time, as LND counts it. It would take zero for a whole day.
        if (seconds := int((top_up.expires_at - datetime.now(UTC)).total_seconds())) < 1:
            raise Refusal("The quote expired before LND made an invoice.")
        preimage = self._preimage(top_up.id)
        payment_hash, millisatoshis = hashlib.sha256(preimage).hexdigest(), top_up.local_total * 1000
        wanted = {
            "memo": f"{top_up.id} {self.stamper.stamp(top_up)}",
            "r_preimage": preimage,
            "value_msat": str(millisatoshis),
            "expiry": str(seconds),
            "private": True,  # Adds route hints, without which a node with only private channels cannot be paid.
        }
        try:
            invoice = (await self._node.call("POST", "/v1/invoices", json=wanted)).result(_Added).payment_request
        except Outage:  # Also how LND turns down a duplicate.
            if (found := await self._node.find(_INVOICE, payment_hash, _Invoice)) is None:
                raise
            invoice = found.payment_request
        if read_prefix(invoice) != (self.settings.network, millisatoshis):
            raise Refusal(f"LND's invoice is not for {top_up.local_total} satoshis on {self.settings.network}.")
        return Opened(top_up=top_up.id, url=f"lightning:{invoice}", reference=payment_hash)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if not (payment_hash := top_up.reference):
            return []
        invoice = await self._node.get(_INVOICE, payment_hash, _Invoice)
        if invoice.state == "OPEN" and now >= top_up.expires_at:
            with suppress(Outage):  # It can lose to a payment, so only a second look tells.
                await self._node.call("POST", "/v2/invoices/cancel", json={"payment_hash": invoice.r_hash})
            invoice = await self._node.get(_INVOICE, payment_hash, _Invoice)
        match invoice.state:
            case "SETTLED":
                return [self._paid(top_up.id, invoice)]
            case "ACCEPTED":
                return [Pending(top_up=top_up.id, reference=payment_hash)]
            case "CANCELED":
                return [Failed(top_up=top_up.id, reason="The invoice expired or was canceled.")]
            case "OPEN":
                return []

    async def history(self, window: Window) -> AsyncIterator[Fact]:
        made_since = window.since - _SETTLES_WITHIN
        stored = {top_up.reference async for top_up in window.top_ups_since(made_since - self.open_for)}
        async for invoice in self._invoices(made_since):
            is_in_window = invoice.state == "SETTLED" and invoice.settle_date >= int(window.since.timestamp())
            if not (is_in_window and (memo := _MEMO.fullmatch(invoice.memo))):
                continue
            # The payer can read a memo, and another program on the node may let them copy it. The hash is the proof.
            if invoice.r_hash.hex() in stored or invoice.r_hash == hashlib.sha256(self._preimage(memo[1])).digest():
                yield replace(self._paid(memo[1], invoice), stamp=memo[2])
            elif self.stamper.read(memo[2], memo[1], "BTC"):  # A copy, or a lost top-up from before a new macaroon.
                yield self._paid(None, invoice)

    async def find_payment(self, id: str) -> Paid | None:
        if not re.fullmatch(r"[0-9a-fA-F]{64}", id):
            return None
        if id != id.lower():  # As another id, the same payment could be credited twice.
            raise Refusal("Give the payment hash in lower case.")
        if (invoice := await self._node.find(_INVOICE, id, _Invoice)) is None or invoice.state != "SETTLED":
            return None
        return replace(self._paid(None, invoice), local_amount=invoice.amt_paid_msat // 1000)

    async def _invoices(self, made_since: datetime) -> AsyncIterator[_Invoice]:
        path = f"/v1/invoices?creation_date_start={max(0, int(made_since.timestamp()))}&num_max_invoices={_PAGE}"
        after = 0
        while (page := (await self._node.call("GET", f"{path}&index_offset={after}")).result(_Invoices)).invoices:
            for invoice in page.invoices:
                yield invoice
            after = page.last_index_offset

    def _preimage(self, top_up: str) -> bytes:
        """Derive the top-up's secret. LND takes it once, so a top-up has one invoice however often it is opened."""
        return hmac.digest(bytes.fromhex(self.settings.macaroon), top_up.encode(), "sha256")

    def _paid(self, top_up: str | None, invoice: _Invoice) -> Paid:
        """Report the invoice's own amount. LND settles for no less, and what a payer adds buys nothing."""
        prefix = read_prefix(invoice.payment_request)
        return Paid(
            top_up=top_up,
            payment_id=invoice.r_hash.hex(),
            local_amount=invoice.value_msat // 1000,
            currency="BTC",
            live=prefix[0] == "mainnet" if prefix else self.is_live,
        )


def read_prefix(invoice: str) -> tuple[str, int | Fraction] | None:
    """Return the network and millisatoshis of a BOLT11 invoice, if it names both. Its signature is not checked."""
    if prefix := re.fullmatch(r"ln(bc|tb|tbs|bcrt)([0-9]{1,20})([munp]?)1[02-9ac-hj-np-z]+", invoice.lower()):
        return _NETWORKS[prefix[1]], int(prefix[2]) * _MILLISATOSHIS[prefix[3]]
    return None


def _read_price(answer: Answer, path: str) -> Fraction:
    document = answer.result(msgspec.Raw)
    try:
        found = msgspec.json.Decoder(float_hook=Decimal).decode(document)
        for step in path.split("."):
            found = found[int(step) if isinstance(found, list) else step]
        price = exact_dollars(found)
    except (LookupError, TypeError, ValueError, InvalidRequest):
        raise Refusal(f"{answer.service} has no number at {path!r}.") from None
    if not _MIN_PRICE <= price <= _MAX_PRICE:
        raise Refusal(f"{answer.service} says {found}, which is not from ${_MIN_PRICE:,} to ${_MAX_PRICE:,}.")
    return price
