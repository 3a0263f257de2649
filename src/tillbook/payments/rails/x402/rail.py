"""An x402 top-up, from the page that asks for a signature to the word of the facilitator or the chain."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar

from tillbook.config.section import invalid
from tillbook.errors import IdempotencyConflict, Outage, Refusal
from tillbook.money.currencies import PAR
from tillbook.payments.rails.rail import Headers, Observe, Page, Rail, Window
from tillbook.payments.rails.x402.chain import Chain
from tillbook.payments.rails.x402.protocol import Authorization, Facilitator, read_payment, to_header
from tillbook.payments.rails.x402.settings import NETWORKS, Settings
from tillbook.payments.rails.x402.settler import Progress, Settler
from tillbook.payments.records.facts import Doubt, Fact, Failed, Opened, Paid
from tillbook.payments.records.payments import TopUp

_ASKED_SECONDS, _MAX_SECONDS = 300, 3600
"""How long an authorization stays valid."""
_PATIENCE_SECONDS = 3600
"""How long after an authorization has lapsed we wait for an answer that may still come."""
_CLOCK_SKEW = timedelta(minutes=5)


class X402(Rail[Settings]):
    name = "x402"
    label = "USDC, from an x402 wallet"
    decimals: ClassVar = {"USDC": 6}
    open_for = timedelta(hours=1)
    checked_every = timedelta(seconds=30)
    needs_return_url = False
    lists_other_sales = False

    def __init__(self, settings: Settings, public_url: str | None) -> None:
        if not public_url:
            raise invalid("rails.x402 is paid on this server's own pages, so it needs a public_url")
        super().__init__(settings, public_url, is_live=settings.network == "base")
        self._network, self._facilitator = NETWORKS[settings.network], Facilitator(settings)
        self._settler = Settler(self._facilitator)
        self._chain = Chain(settings.rpc_url, self._network) if settings.rpc_url else None
        self.history_gap = None if self._chain else "The chain was not read, since rails.x402 has no rpc_url."

    async def rate(self) -> int:
        return PAR

    async def open(self, top_up: TopUp) -> Opened:
        url = self.own_page(top_up)
        assert url
        return Opened(top_up=top_up.id, url=url)

    async def visit(self, top_up: TopUp, headers: Headers, observe: Observe) -> Page:
        if top_up.state not in ("new", "open"):
            return _standing(top_up)
        if (now := datetime.now(UTC)) >= top_up.expires_at:
            return _error(410, "This top-up has expired. Start a new one.")
        if not (header := headers.get("payment-signature")):
            return self._ask(top_up, "PAYMENT-SIGNATURE is required.")
        try:
            payment = read_payment(header)
        except (ValueError, RecursionError) as error:
            return _error(400, f"PAYMENT-SIGNATURE is not the base64 of a version 2 payment: {error}.")
        payment.accepted = self._requirements(top_up)  # Never the client's own idea of them.
        if problem := self._problem(top_up, payment.payload.authorization, now):
            return self._ask(top_up, problem)
        if not (verdict := await self._facilitator.verify(payment)).is_valid:
            reason = verdict.invalid_reason or "invalid_payload"
            # A twin of this request may just have spent the nonce, and a 402 would ask for a second payment.
            return _error(409, reason) if "nonce" in reason else self._ask(top_up, reason)
        try:
            top_up, settlement = await self._settler.start(top_up, payment, datetime.now(UTC), observe)
        except IdempotencyConflict:
            return _error(409, "This authorization belongs to another top-up, or another is being collected.")
        except (Outage, Refusal):
            return Page(202, {}, {"top_up": top_up.id, "state": "pending"})
        is_decided = (
            settlement and top_up.state in ("paid", "failed") and settlement.success == (top_up.state == "paid")
        )
        return _standing(top_up)._replace(headers={"PAYMENT-RESPONSE": to_header(settlement)} if is_decided else {})

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        """Return what the chain says of the top-up, if the chain can be read."""
        if top_up.state != "pending" or not top_up.reference or not self._chain:
            return []
        if (progress := Progress.of(top_up)).accepted["network"] != self._network.id:
            return []
        received = await self._chain.received(progress.payload.authorization, top_up.created_at - _CLOCK_SKEW)
        if received == 0:
            return [Failed(top_up=top_up.id, reason="The authorization lapsed, was canceled or paid someone else.")]
        return [progress.paid(top_up.id, received)] if received else []

    async def follow(self, top_up: TopUp, now: datetime, observe: Observe) -> list[Fact]:
        """Ask the facilitator again, then the chain, and in the end a person."""
        if top_up.state != "pending" or not top_up.reference or (progress := Progress.of(top_up)).is_claimed(now):
            return []
        trouble: Exception | None = None
        may_yet_learn = self._chain is not None
        try:
            top_up, settlement = await self._settler.repeat(top_up, now, observe)
            if settlement is None or top_up.is_finished:
                return []
            last_word = str(settlement.error_reason)
            may_yet_learn |= last_word == "settlement_pending"
        except (Outage, Refusal) as error:
            trouble, last_word = error, str(error).rstrip(".")
            may_yet_learn |= progress.transaction is not None
        try:
            if told := await self.check(top_up, now):
                return told
        except (Outage, Refusal) as error:
            trouble, last_word = error, f"{last_word}. {str(error).rstrip('.')}"
        if _seconds_lapsed(progress, now) > (_PATIENCE_SECONDS if may_yet_learn else 0):
            return [_doubt(top_up, last_word)]
        if trouble:
            raise trouble
        return []

    async def history(self, window: Window) -> AsyncIterator[Fact]:
        earliest = window.since - self.open_for - timedelta(seconds=_MAX_SECONDS + _PATIENCE_SECONDS)
        if self._chain:
            found = self._chain.transfers(self.settings.pay_to, window.since, window.until)
            # The chain comes first, so that each of these transfers has its authorization stored by now.
            transfers = [transfer async for transfer in found]
            owners = {Progress.of(each).id: each.id async for each in window.top_ups_since(earliest) if each.reference}
            for id, value in transfers:
                # Strangers send dust to any address that is in use.
                if value and (id in owners or value >= self._amounts["min_amount"]):
                    yield Paid(
                        top_up=owners.get(id), payment_id=id, local_amount=value, currency="USDC", live=self.is_live
                    )
            return
        async for top_up in window.top_ups_since(earliest):
            if top_up.state == "pending" and _seconds_lapsed(Progress.of(top_up), window.until) > _PATIENCE_SECONDS:
                yield _doubt(top_up, "it is still pending")

    async def finish(self) -> None:
        await self._settler.finish()

    def _requirements(self, top_up: TopUp) -> dict[str, Any]:
        return {
            "scheme": "exact",
            "network": self._network.id,
            "amount": str(top_up.local_total),
            "asset": self._network.usdc,
            "payTo": self.settings.pay_to,
            "maxTimeoutSeconds": _ASKED_SECONDS,
            "extra": {"name": self._network.usdc_name, "version": "2"},
        }

    def _ask(self, top_up: TopUp, error: str) -> Page:
        resource, accepts = {"url": self.own_page(top_up)}, [self._requirements(top_up)]
        required = {"x402Version": 2, "error": error, "resource": resource, "accepts": accepts}
        return Page(402, {"PAYMENT-REQUIRED": to_header(required)}, required)

    def _problem(self, top_up: TopUp, signed: Authorization, now: datetime) -> str | None:
        if signed.to.lower() != self.settings.pay_to.lower():
            return "The authorization pays another address."
        if int(signed.value) != top_up.local_total:
            return "The authorization is for another amount."
        if int(signed.valid_before) > now.timestamp() + _MAX_SECONDS:
            return f"The authorization must lapse within {_MAX_SECONDS} seconds."
        return None


def _seconds_lapsed(progress: Progress, now: datetime) -> float:
    return now.timestamp() - int(progress.payload.authorization.valid_before)


def _doubt(top_up: TopUp, last_word: str) -> Doubt:
    progress = Progress.of(top_up)
    clue = f"transaction {progress.transaction}" if progress.transaction else "its nonce"
    message = f"The facilitator never confirmed this transfer ({last_word}). Look for {clue} on the chain."
    return Doubt(top_up=top_up.id, payment_id=progress.id, message=message)


def _standing(top_up: TopUp) -> Page:
    """Say how a top-up stands. The answer is never a 402, at which a client would sign again."""
    if top_up.state == "failed":
        return _error(410, "This top-up has failed. Start a new one.")
    return Page(200 if top_up.state == "paid" else 202, {}, {"top_up": top_up.id, "state": top_up.state})


def _error(status: int, error: str) -> Page:
    return Page(status, {}, {"error": error})
