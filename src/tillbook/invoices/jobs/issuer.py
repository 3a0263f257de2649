"""Issuing invoices. A background job does it, and so does whoever first asks for one."""

from datetime import datetime

from tillbook.core.accounts.catching_up import current_account
from tillbook.core.accounts.records import AccountState
from tillbook.engine import Services
from tillbook.errors import InvalidRequest, Unavailable
from tillbook.invoices.operations.months import AwaitMonthEnd, CloseMonth, MarkOverdue, NumberInvoice
from tillbook.invoices.queries import InvoiceQueries
from tillbook.invoices.records import INVOICE_SETTINGS, Invoice, InvoiceSettings, Invoicing, Terms
from tillbook.invoices.rules import totals
from tillbook.invoices.rules.calendar import next_period
from tillbook.payments.rails.registry import Rails

_TRIES = 5
_TAKE_THE_NEXT_NUMBER = """
    insert into invoice_numbers (number, account, month)
    select coalesce(max(number), 0) + 1, $1, $2 from invoice_numbers where true on conflict do nothing
"""
_NUMBER_OF = "select number from invoice_numbers where account = $1 and month = $2"


class Issuer:
    def __init__(self, services: Services) -> None:
        self._services, self._config, self._engine = services, services.config, services.engine
        self.queries = InvoiceQueries(services.database)

    async def settings(self) -> InvoiceSettings:
        """Return the settings of this process, and store them. A process that was given none uses the stored ones.

        Any process may be the first to see that a month has ended, and most programs open a ledger unconfigured.
        """
        database = self._services.database
        own = stored = next(iter(await database.select(INVOICE_SETTINGS, "")), InvoiceSettings())
        if given := self._config.invoices:
            own = InvoiceSettings(rail=given.rail, due_days=given.due_days, pause_overdue=given.pause_overdue)
        if own != stored:
            await database.insert(INVOICE_SETTINGS, own)
        return own

    async def issue_all(self) -> None:
        """Issue all that is due. A failure is raised only after the other accounts have had their turn."""
        await self.settings()  # Other processes need them before the first month ends.
        failure, after = None, ""
        while accounts := await self.queries.accounts_due(self._now(), after):
            for after in accounts:
                try:
                    await self.catch_up(after)
                except Exception as error:
                    failure = failure or error
        await self._number(None)
        if failure:
            raise failure

    async def mark_overdue(self) -> None:
        while late := await self.queries.late(self._now()):
            pauses = (await self.settings()).pause_overdue
            commands = [MarkOverdue(account=each.account, month=each.month, pauses=pauses) for each in late]
            if all(invoice.state == "open" for invoice in [await self._engine.submit(each) for each in commands]):
                return  # The batches' clock says that it is not yet time.

    async def catch_up(self, id: str) -> AccountState:
        """Issue the invoice of each of an account's months that has ended, and return the account."""
        tries = 0
        while True:
            account, last = await current_account(self._services, id), await self.queries.last(id)
            if not (account.invoicing and account.invoicing.since and account.invoice_due_at):
                break
            zone, terms = await self._terms(account.invoicing)
            period = next_period(last, account.invoicing.since, zone)
            if period.end > self._now():
                if account.invoice_due_at <= self._now():
                    await self._engine.submit(
                        AwaitMonthEnd(account=id, replaces=account.invoice_due_at, end=period.end)
                    )
                break
            booked = await self.queries.booked_in(id, period, last)
            closing = CloseMonth(account=id, period=period, booked=booked, terms=terms)
            if not await self._engine.submit(closing) and await self.queries.last(id) == last:
                tries += 1
                if tries == _TRIES:
                    raise Unavailable(f"The month {period.month} of {id!r} cannot be closed yet. Retry shortly.")
        await self._number(id)
        return account

    async def draft(self, account: AccountState) -> Invoice:
        """Return the invoice that the running month would get if it ended now. The account must have caught up."""
        invoicing = account.invoicing or Invoicing()
        if not account.is_invoiced:
            why = "it has no credit limit" if invoicing.enabled else "its invoicing is switched off"
            raise InvalidRequest(f"Account {account.id!r} gets no invoice for this month: {why}.", field="account")
        earlier = await self.queries.of_account(account.id)
        last = earlier[-1] if earlier else None
        zone, terms = await self._terms(invoicing)
        period = next_period(last, invoicing.since or self._now(), zone)
        booked = await self.queries.booked_in(account.id, period, last)
        return totals.draft(account, earlier, period, booked, terms)

    async def _number(self, account: str | None) -> None:
        """Give each new invoice its number. A number is taken for one invoice for good, so a crash leaves no gap."""
        database = self._services.database
        while invoices := await self.queries.unnumbered(account):
            for invoice in invoices:
                key = invoice.account, invoice.month
                while not (taken := await database.rows(_NUMBER_OF, *key)):
                    await database.execute(_TAKE_THE_NEXT_NUMBER, *key)
                await self._engine.submit(NumberInvoice(account=key[0], month=key[1], number=taken[0][0]))

    async def _terms(self, invoicing: Invoicing) -> tuple[str, Terms]:
        """Return the time zone of an account's months, and the terms of its next invoice."""
        settings, stripe = await self.settings(), self._services[Rails].incoming.get("stripe")
        return invoicing.timezone or (await self._services.zone.read()).key, Terms(
            rail=invoicing.rail or settings.rail,
            due_days=settings.due_days if invoicing.due_days is None else invoicing.due_days,
            # Without the rail's settings, only Stripe can say.
            is_taxed=stripe.settings.tax if stripe and stripe.sends_invoices else True,
        )

    def _now(self) -> datetime:
        return self._services.sure_time()
