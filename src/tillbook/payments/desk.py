"""The commands that involve a rail: what they need from it beforehand, and what it is told after they commit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from tillbook.backends.schedule import Schedule
from tillbook.core.accounts.records import AutoRefill
from tillbook.core.admin_commands import ResolveMessage
from tillbook.core.outbox.records import Message
from tillbook.creators.commands import CancelPayout, PayOut
from tillbook.creators.records import Payout
from tillbook.engine.commands import Command, GrantCredit
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.money.currencies import DECIMALS, USD
from tillbook.payments.commands import OpenTopUp, RecordPayment, RefundPayment, SaveCard, SetAutoRefill
from tillbook.payments.jobs import inquiries
from tillbook.payments.needs import sends_cash
from tillbook.payments.rails.rail import Rail
from tillbook.payments.rails.registry import CLASSES
from tillbook.payments.records.facts import Failed
from tillbook.payments.records.payments import BANK, MANUAL, Payment, TopUp
from tillbook.payments.rules import errands

DeskCommand = (
    OpenTopUp
    | SaveCard
    | SetAutoRefill
    | RecordPayment
    | GrantCredit
    | RefundPayment
    | PayOut
    | CancelPayout
    | ResolveMessage
)


@contextmanager
def rail_failures_reported() -> Iterator[None]:
    try:
        yield
    except Outage as error:
        raise Unavailable(f"{error} Retry shortly.") from None
    except Refusal as error:
        raise InvalidRequest(str(error)) from None


class PaymentDesk:
    def __init__(self, schedule: Schedule) -> None:
        self._run_errand, self._guard, self._restores = schedule.run_errand, schedule.guard, schedule.restores
        self._setbacks = schedule.setbacks
        self._cashier = cashier = schedule.cashier
        self._rails, self._queries, self._submit = cashier.rails, cashier.queries, cashier.engine.submit

    async def run(self, command: DeskCommand) -> Any:
        if sends_cash(command):
            await self._setbacks.clear_the_way()
        with rail_failures_reported():
            match command:
                case OpenTopUp():
                    return await self._open(self._rails.named(command.rail), command)
                case SaveCard():
                    return await self._open(self._rails.for_cards(command.rail), command)
                case SetAutoRefill():
                    return await self._set_auto_refill(command)
                case RecordPayment():
                    return await self._record(command)
                case GrantCredit():
                    return await self._grant(command)
                case RefundPayment():
                    return await self._refund(command)
                case PayOut():
                    return await self._pay_out(command)
                case CancelPayout():
                    return await self._cancel_payout(command)
                case ResolveMessage():
                    return await self._resolve(command)

    async def _open(self, rail: Rail[Any], command: OpenTopUp | SaveCard) -> TopUp:
        if isinstance(command, OpenTopUp) and command.method not in (None, *rail.methods):
            choices = f"be {' or '.join(rail.methods)}" if rail.methods else "be left out"
            raise InvalidRequest(f"On {rail.name}, method must {choices}.", field="method")
        if rail.needs_return_url and not command.return_url:
            raise InvalidRequest(f"{rail.name} needs a return_url, to send the customer back to.", field="return_url")
        stored = await self._submit(replace(command, offer=await rail.offer()))
        top_up = await self._queries.top_up(stored.id) if stored.replayed else stored
        if top_up.state == "new":
            try:
                top_up = await self._cashier.observe(rail.name, await rail.open(top_up)) or top_up
            except Refusal as refusal:
                await self._cashier.observe(rail.name, Failed(top_up=top_up.id, reason=str(refusal)))
                raise
        return replace(top_up, replayed=stored.replayed)

    async def _set_auto_refill(self, command: SetAutoRefill) -> AutoRefill:
        refill = await self._submit(replace(command, offer=await self._rails.for_cards(None).offer()))
        if not refill.replayed:
            await self._restores.store.trust_consent(command.account)
            await self._restores.count_a_change()
        return refill

    async def _record(self, command: RecordPayment) -> Payment:
        rails = [BANK, *(name for name in CLASSES if name != "routable")]
        if command.rail not in rails:
            raise InvalidRequest(f"rail must be one of {', '.join(rails)}.", field="rail")
        currency = command.currency or (await self._queries.account(command.account)).currency
        credit = command.amount, currency if currency and currency in DECIMALS else USD, command.local_amount
        await self._cashier.hand_credits.check(command.payment_id, command.rail, *credit)
        return await self._as_it_stands(await self._credit(command, command.payment_id))

    async def _grant(self, command: GrantCredit) -> Any:
        if command.payment_id:
            await self._cashier.hand_credits.check(command.payment_id, MANUAL, command.amount, USD, None)
        return await self._credit(command, command.payment_id)

    async def _credit(self, command: Command[Any], payment_id: str | None) -> Any:
        result = await self._submit(command)
        if payment_id:
            await self._cashier.inbox.empty_for(payment_id)
            await self._cashier.reviews.close_credited_payments()
            with suppress(Outage, Refusal):  # The credit stands, and repeating the request asks again.
                await self._cashier.book_earlier_reversals(payment_id)
        return result

    async def _refund(self, command: RefundPayment) -> Payment:
        payment = await self._queries.payment(command.payment_id)
        rail = self._rails.incoming.get(payment.rail)
        if not (command.reference or (rail and rail.can_refund)):
            raise InvalidRequest(
                f"No rail that is set up here can refund a payment by {payment.rail}. "
                "Send the money yourself, and give that transfer's reference.",
                field="reference",
            )
        command = replace(command, account=command.account or payment.account)
        if not command.reference:
            await self._guard.before_refund(command, payment)
        payment = await self._submit(command)
        for refund in payment.refunds:
            if refund.own_id and refund.state == "requested":
                await self._run_errand(payment.rail, refund.own_id)
        return await self._as_it_stands(payment)

    async def _pay_out(self, command: PayOut) -> Payout:
        if command.method == "routable":
            command.min_amount = self._rails.for_payouts().min_amount
        await self._guard.before_payout(command)
        payout = await self._submit(command)
        if payout.method == "routable":
            await self._run_errand(payout.method, payout.id)
        return replace(await self._queries.payout(payout.id), replayed=payout.replayed)

    async def _cancel_payout(self, command: CancelPayout) -> Payout:
        payout = await self._queries.payout(command.id)
        finding = None if payout.reference else await inquiries.about_payout(self._cashier, payout)
        return await self._submit(replace(command, account=command.account or payout.account, finding=finding))

    async def _resolve(self, command: ResolveMessage) -> Message:
        row = await self._queries.message(command.id)
        may_end = row.state == "dead" or (row.state == "pending" and command.action != "drop")
        finding = await inquiries.about_errand(self._cashier, row) if may_end and errands.rail_of(row) else None
        return await self._submit(replace(command, account=command.account or row.account, finding=finding))

    async def _as_it_stands(self, payment: Payment) -> Payment:
        return replace(await self._queries.payment_of_grant(payment.account, payment.grant), replayed=payment.replayed)
