"""The operations about payments, rates and creators that are not commands."""

from __future__ import annotations

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from tillbook.access.records.keys import Key
from tillbook.backends.reads import Page, Paged, Read
from tillbook.config.services import DataSource
from tillbook.creators.commands import SetPayee
from tillbook.creators.records import Earnings, Listing, OnboardingLink, Payout
from tillbook.errors import InvalidRequest
from tillbook.payments.commands import Url
from tillbook.payments.desk import rail_failures_reported
from tillbook.payments.jobs import rates
from tillbook.payments.rails.adyen import Adyen
from tillbook.payments.rails.adyen.reports import BATCH, ReportRow
from tillbook.payments.reconciling.reconciler import RailReport
from tillbook.payments.records.facts import Nudge
from tillbook.payments.records.payments import ExchangeRate, Payment, TopUp
from tillbook.pricing.fields import Name
from tillbook.statements.operations import Lengthy

if TYPE_CHECKING:
    from tillbook.backends.embedded import Embedded


class Onboarding(Struct, frozen=True):
    account: str
    url: str
    """Where the creator gives Routable their bank account and tax form: the first of `links`."""
    links: tuple[OnboardingLink, ...] = ()
    """Pass all of them on. A later invitation has one for the bank account and one for the tax form."""


class GetTopUp(Read[TopUp], kw_only=True, tag="get_top_up"):
    """A top-up, as it is stored."""

    id: Name
    caller: Key | None = None

    async def answer(self, ledger: Embedded) -> TopUp:
        return _as_shown_to(self.caller, await ledger.queries.top_up(self.id))


class CheckTopUp(Read[TopUp], kw_only=True, tag="check_top_up"):
    """Ask the rail about an unfinished checkout now, as when its customer returns."""

    id: Name
    approved: bool = False
    """The customer has just approved it again, so a payment that was declined is tried once more."""

    async def answer(self, ledger: Embedded) -> TopUp:
        top_up = await ledger.queries.top_up(self.id)
        with rail_failures_reported():
            if self.approved and top_up.is_sent_back:
                return await ledger.cashier.observe(top_up.rail, Nudge(top_up=top_up.id)) or top_up
            return top_up if top_up.is_finished or not top_up.url else await ledger.cashier.check(top_up)


class ListTopUps(Paged[Page[TopUp]], kw_only=True, tag="top_ups"):
    """An account's checkouts and refills, oldest first."""

    account: Name
    caller: Key | None = None

    async def answer(self, ledger: Embedded) -> Page[TopUp]:
        await ledger.queries.account(self.account)
        top_ups = await ledger.queries.top_ups(self.account, self.cursor, self.limit)
        return self.page([_as_shown_to(self.caller, top_up) for top_up in top_ups])


def _as_shown_to(caller: Key | None, top_up: TopUp) -> TopUp:
    """Whoever has the link to a save-card page can replace the card that refills are charged to."""
    is_hidden = top_up.kind == "card" and caller is not None and caller.role != "admin"
    return replace(top_up, url=None, reference=None) if is_hidden else top_up


class GetPayment(Read[Payment], kw_only=True, tag="get_payment"):
    """A payment, with its refunds and disputes."""

    payment_id: Name

    async def answer(self, ledger: Embedded) -> Payment:
        return await ledger.queries.payment(self.payment_id)


class ListPayments(Paged[Page[Payment]], kw_only=True, tag="payments"):
    """An account's payments, oldest first."""

    account: Name

    async def answer(self, ledger: Embedded) -> Page[Payment]:
        await ledger.queries.account(self.account)
        payments = await ledger.queries.payments(self.account, self.cursor_number(), self.limit)
        return self.page(payments, lambda payment: str(payment.grant))


class ReconcileRails(Lengthy[Page[RailReport]], kw_only=True, tag="reconcile_rails"):
    """Book the payments, refunds, disputes and payouts that a rail has and the ledger lacks. By default, every rail."""

    rail: Name | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    rows: Annotated[tuple[ReportRow, ...], Meta(max_length=BATCH)] | None = None
    """Of a report that was downloaded from Adyen. They are booked in place of asking the rail."""

    async def answer(self, ledger: Embedded) -> Page[RailReport]:
        if self.rows is not None:
            if self.since or not isinstance(adyen := ledger.rails.named(self.rail), Adyen):
                raise InvalidRequest("A report is read only for the rail adyen, and without since.", field="rows")
            return Page([await ledger.rail_reconciler.run_given(adyen.name, partial(adyen.read_report, self.rows))])
        rails = [ledger.rails.any_named(self.rail).name] if self.rail else ledger.rails.names
        return Page(await ledger.rail_reconciler.run_each(rails, self.since))


class ListRates(Read[Page[ExchangeRate]], kw_only=True, tag="rates"):
    """The latest rate of each currency."""

    async def answer(self, ledger: Embedded) -> Page[ExchangeRate]:
        return Page(await ledger.queries.rates())


class UpdateRates(Read[Page[ExchangeRate]], kw_only=True, tag="update_rates"):
    """Store these rates or, with none, those of the configured source or the European Central Bank."""

    rates: Annotated[tuple[ExchangeRate, ...], Meta(min_length=1, max_length=100)] | None = None

    async def answer(self, ledger: Embedded) -> Page[ExchangeRate]:
        if self.rates:
            await rates.store(ledger.database, self.rates, ledger.now())
        else:
            await rates.update(ledger.database, ledger.config.rates or DataSource(), ledger.now())
        return Page(await ledger.queries.rates())


class ListListings(Paged[Page[Listing]], kw_only=True, tag="listings"):
    """All apps and models that have an owner, by id."""

    async def answer(self, ledger: Embedded) -> Page[Listing]:
        return self.page(await ledger.queries.listings(self.cursor, self.limit))


class GetEarnings(Read[Earnings], kw_only=True, tag="earnings"):
    """What an owner can be paid now, what has yet to mature, and what has been paid out."""

    account: Name

    async def answer(self, ledger: Embedded) -> Earnings:
        await ledger.queries.account(self.account)
        return await ledger.queries.earnings(self.account, ledger.now())


class GetPayout(Read[Payout], kw_only=True, tag="get_payout"):
    """A payout, as it is stored."""

    id: Name

    async def answer(self, ledger: Embedded) -> Payout:
        return await ledger.queries.payout(self.id)


class ListPayouts(Paged[Page[Payout]], kw_only=True, tag="payouts"):
    """An owner's payouts, oldest first."""

    account: Name

    async def answer(self, ledger: Embedded) -> Page[Payout]:
        await ledger.queries.account(self.account)
        return self.page(await ledger.queries.payouts(self.account, self.cursor, self.limit))


class OnboardCreator(Read[Onboarding], kw_only=True, tag="onboard_creator"):
    """Register an owner with Routable, once, and make a link on which they give their bank account."""

    account: Name
    name: Name
    email: Annotated[str, Meta(max_length=255, pattern=r"^[^@\s]+@[^@\s]+$", description="a mail address")]
    is_business: bool = False
    country: Annotated[str, Meta(pattern=r"^[A-Za-z]{2}$(?!\n)", description="two letters, such as US")] = "US"
    return_url: Url | None = None

    async def answer(self, ledger: Embedded) -> Onboarding:
        routable, payee = ledger.rails.for_payouts(), (await ledger.queries.account(self.account)).payee
        with rail_failures_reported():
            if payee is None:
                made = await routable.register(
                    self.account,
                    name=self.name,
                    email=self.email,
                    is_business=self.is_business,
                    country=self.country.upper(),
                )
                payee = (await ledger.run(SetPayee(account=self.account, payee=made))).payee or made
            links = await routable.invite(payee, self.return_url)
            return Onboarding(self.account, links[0].url, tuple(links))
