"""Adyen, by payment links: unlike a session, a link can be asked about without the shopper."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from tillbook.errors import Refusal
from tillbook.money.currencies import NATIONAL
from tillbook.outside import path_of
from tillbook.payments.rails.adyen import webhooks
from tillbook.payments.rails.adyen.amounts import DECIMALS, Amount
from tillbook.payments.rails.adyen.client import Checkout, Settings
from tillbook.payments.rails.adyen.events import STAMP
from tillbook.payments.rails.adyen.history import History
from tillbook.payments.rails.rail import Headers, Rail, Window
from tillbook.payments.records.facts import Fact, Failed, Opened, Paid, Pending, Refunded, rejected
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp
from tillbook.payments.records.report_rows import ReportRow


class _Link(Struct, rename="camel"):
    id: str
    url: str
    status: Literal["active", "paymentPending", "completed", "paid", "expired"]
    amount: Amount
    merchant_account: str
    reference: str
    metadata: dict[str, str] = {}


class _Receipt(Struct, rename="camel"):
    psp_reference: str


class Adyen(Rail[Settings]):
    name = "adyen"
    label = "Card or local method"
    decimals = {currency: min(ours, DECIMALS[currency]) for currency, ours in NATIONAL.items()}  # noqa: RUF012
    needs_return_url = False
    can_refund = True
    remembers_refunds_for = timedelta(days=6)  # Adyen promises seven.

    def __init__(self, settings: Settings, public_url: str | None) -> None:
        super().__init__(settings, public_url, is_live=bool(settings.live_prefix))
        self._checkout = Checkout(settings)

    async def open(self, top_up: TopUp) -> Opened:
        terms = {"expiresAt": top_up.expires_at.isoformat(timespec="seconds"), "captureDelayHours": 0}
        terms["metadata"] = {STAMP: self.stamper.stamp(top_up)}
        if top_up.return_url:
            terms["returnUrl"] = top_up.return_url
        amount = Amount.of(top_up.local_total, top_up.currency)
        link = (await self._checkout.post("/paymentLinks", top_up.id, amount, **terms)).result(_Link)
        return Opened(top_up=top_up.id, url=link.url, reference=link.id)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if top_up.reference is None:
            return []
        link = await self._checkout.get("/paymentLinks", top_up.reference, _Link)
        match link.status:
            case "active":
                return []
            case "paymentPending":
                return [Pending(top_up=top_up.id)]
            case "expired":
                return [Failed(top_up=top_up.id, reason="The payment link expired.")]
        paid = Paid(
            top_up=link.reference if link.merchant_account == self.settings.merchant_account else None,
            payment_id=link.id,
            local_amount=link.amount.local,
            currency=link.amount.currency,
            live=self.is_live,
            is_provisional=True,
            stamp=link.metadata.get(STAMP),
        )
        return [paid]

    async def history(self, window: Window) -> AsyncIterator[Fact]:
        if self.settings.report_api_key:
            async for fact in History(self.settings, window).of_each_day():
                yield fact
        # Today's payments are in no report yet.
        async for top_up in window.top_ups_since(window.since - self.open_for):
            for fact in [] if top_up.is_finished else await self.check(top_up, window.until):
                yield fact
        if not self.settings.report_api_key:
            raise Refusal(
                "Adyen is not reconciled, since only its reports list payments, refunds and disputes. Have Adyen "
                "generate the Payment accounting and Dispute transaction details reports each day, and set "
                "rails.adyen.report_api_key to the API key of a Report user."
            )

    def read_report(self, rows: Sequence[ReportRow], window: Window) -> AsyncIterator[Fact]:
        """Read the rows of a report that an operator has downloaded."""
        return History(self.settings, window).of_given_rows(rows)

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        if payment.is_provisional:
            raise Refusal("Adyen has yet to tell this payment's id, by its AUTHORISATION webhook or a report.")
        assert refund.own_id
        amount = Amount.of(refund.local_amount, payment.currency)
        answer = await self._checkout.post(f"{path_of('/payments', payment.id)}/refunds", refund.own_id, amount)
        # Any other error, such as a revoked key, leaves open whether an earlier try made the refund.
        if answer.status == 422:
            return rejected(payment, refund)
        return Refunded(
            payment_id=payment.id,
            id=answer.result(_Receipt).psp_reference,
            own_id=refund.own_id,
            local_amount=refund.local_amount,
            currency=payment.currency,
            state="pending",
        )

    async def find_refund(self, payment: Payment, refund: PaymentRefund) -> Refunded | None:
        """Refuse, since a webhook or a report can show a refund, but neither can show that there is none."""
        raise Refusal(
            f"Adyen cannot be asked whether it made the refund {refund.own_id}. Look at payment {payment.id} in the "
            "Customer Area. If the refund is there, its webhook or the next day's report books it."
        )

    async def read_webhook(self, headers: Headers, body: bytes) -> list[Fact]:
        return webhooks.read(self.settings, headers, body)
