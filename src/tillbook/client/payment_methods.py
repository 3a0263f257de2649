"""The ledger's public methods for money that comes in and goes out."""

import asyncio
import os
from collections.abc import AsyncIterator
from datetime import datetime
from pathlib import Path
from typing import Literal, Unpack

from tillbook.access.records.keys import Key
from tillbook.backends.arguments import Write
from tillbook.client.methods import Methods
from tillbook.core.accounts.records import Account, AutoRefill
from tillbook.creators import commands as earning_commands
from tillbook.creators.records import Earnings, Listing, Payout
from tillbook.payments import commands as payment_commands
from tillbook.payments.jobs.rates import rates_in
from tillbook.payments.operations import reads
from tillbook.payments.operations import restores as restore_reads
from tillbook.payments.rails.adyen.reports import batches_in
from tillbook.payments.reconciling.reconciler import RailReport
from tillbook.payments.records.payments import ExchangeRate, Payment, TopUp
from tillbook.payments.restores.report import Restore


class PaymentMethods(Methods):
    # Top-ups and payments

    async def top_up(
        self,
        account: str,
        amount: int | None = None,
        *,
        rail: str | None = None,
        method: str | None = None,
        return_url: str | None = None,
        currency: str | None = None,
        local_amount: int | None = None,
        **write: Unpack[Write],
    ) -> TopUp:
        """Open a checkout for this much credit, or for a `local_amount` of minor units. It is paid at its `url`."""
        what = {"amount": amount, "currency": currency, "local_amount": local_amount}
        how = {"rail": rail, "method": method, "return_url": return_url}
        return await self._call(payment_commands.OpenTopUp, account=account, **what, **how, **write)

    async def get_top_up(self, id: str) -> TopUp:
        return await self._call(reads.GetTopUp, id=id)

    async def check_top_up(self, id: str, *, approved: bool = False) -> TopUp:
        """Ask the rail about an unfinished checkout now, as when its customer returns.

        A payment that was declined is tried again only if you say that the customer has `approved` it anew.
        """
        return await self._call(reads.CheckTopUp, id=id, approved=approved)

    def top_ups(self, account: str) -> AsyncIterator[TopUp]:
        """The account's checkouts and refills, oldest first."""
        return self._all(reads.ListTopUps, account=account)

    async def record_payment(
        self,
        account: str,
        amount: int | None = None,
        *,
        payment_id: str,
        rail: str = "bank",
        currency: str | None = None,
        local_amount: int | None = None,
        **write: Unpack[Write],
    ) -> Payment:
        """Credit a bank transfer, or a rail's payment that matched no top-up. A `payment_id` credits once."""
        what = {"amount": amount, "currency": currency, "local_amount": local_amount}
        return await self._call(
            payment_commands.RecordPayment, account=account, payment_id=payment_id, rail=rail, **what, **write
        )

    async def refund_payment(
        self,
        payment_id: str,
        amount: int | None = None,
        *,
        reason: str,
        reference: str | None = None,
        **write: Unpack[Write],
    ) -> Payment:
        """Send back unused credit, by default all. With a transfer's `reference`, record that you have sent it."""
        terms = {"amount": amount, "reason": reason, "reference": reference}
        return await self._call(payment_commands.RefundPayment, payment_id=payment_id, **terms, **write)

    async def get_payment(self, payment_id: str) -> Payment:
        return await self._call(reads.GetPayment, payment_id=payment_id)

    def payments(self, account: str) -> AsyncIterator[Payment]:
        """The account's payments, oldest first."""
        return self._all(reads.ListPayments, account=account)

    # Auto-refill

    async def save_card(
        self, account: str, *, return_url: str | None = None, rail: str | None = None, **write: Unpack[Write]
    ) -> TopUp:
        """Open a page, at the result's `url`, on which the customer saves a card. Nothing is charged."""
        return await self._call(payment_commands.SaveCard, account=account, return_url=return_url, rail=rail, **write)

    async def forget_card(self, account: str, **write: Unpack[Write]) -> Account:
        """This also ends auto-refill."""
        return await self._call(payment_commands.ForgetCard, account=account, **write)

    async def set_auto_refill(
        self,
        account: str,
        *,
        threshold: int | None = None,
        amount: int | None = None,
        monthly_cap: int | None = None,
        local_threshold: int | None = None,
        local_amount: int | None = None,
        local_monthly_cap: int | None = None,
        currency: str | None = None,
        **write: Unpack[Write],
    ) -> AutoRefill:
        """Buy `amount` with the saved card whenever available credit falls below `threshold`. The cap counts fees.

        Give all three in micro-dollars, or all three as minor units of `currency`, in which they then stay.
        """
        terms = {"threshold": threshold, "amount": amount, "monthly_cap": monthly_cap, "currency": currency}
        local = {
            "local_threshold": local_threshold,
            "local_amount": local_amount,
            "local_monthly_cap": local_monthly_cap,
        }
        return await self._call(payment_commands.SetAutoRefill, account=account, **terms, **local, **write)

    async def end_auto_refill(self, account: str, **write: Unpack[Write]) -> AutoRefill:
        return await self._call(payment_commands.EndAutoRefill, account=account, **write)

    # Currencies

    async def set_currency(
        self,
        account: str,
        currency: str,
        *,
        credit_name: str | None = None,
        credit_value: int | None = None,
        **write: Unpack[Write],
    ) -> Account:
        """What the account pays and reads in, such as "JPY"; or "credits", each worth `credit_value` (1 by default)."""
        terms = {"currency": currency, "credit_name": credit_name, "credit_value": credit_value}
        return await self._call(payment_commands.SetCurrency, account=account, **terms, **write)

    async def reconcile_rails(
        self, rail: str | None = None, *, since: datetime | None = None, file: str | os.PathLike[str] | None = None
    ) -> list[RailReport]:
        """Book what the rails have and the ledger lacks. By default it reads on from where the last run ended.

        A rail that could not be read to the end has an `error` in its report. A `file` is a report that was
        downloaded from Adyen, and is read in place of asking the rail.
        """
        # With a file, this only checks the arguments and begins the report.
        reports = (await self._call(reads.ReconcileRails, rail=rail, since=since, rows=() if file else None)).data
        if file:
            async for rows in batches_in(Path(file)):
                reports[0].add((await self._call(reads.ReconcileRails, rail=rail, rows=rows)).data[0])
        return reports

    async def last_restore(self) -> Restore:
        """How far the ledger has caught up since it was restored. The `cause` is `None` if it never was."""
        return await self._call(restore_reads.GetRestore)

    async def catch_up_with_rails(self, *, restored_to: datetime | None = None) -> Restore:
        """After a restore. For a plain copy of a file or a disk, `restored_to` says when the copy was made."""
        return await self._call(restore_reads.CatchUpWithRails, restored_to=restored_to)

    async def confirm_rail(self, rail: str, *, actor: str | None = None) -> Restore:
        """Give your word that a restored ledger has all that this rail has."""
        return await self._call(restore_reads.ConfirmRail, rail=rail, actor=actor)

    async def resume_refills(self) -> Restore:
        """Let every auto-refill that waits after a restore go on."""
        return await self._call(restore_reads.ResumeRefills)

    def restored_keys(self) -> AsyncIterator[Key]:
        """The keys and tokens that came with the latest restore, and work."""
        return self._all(restore_reads.ListRestoredKeys)

    async def update_rates(self, file: str | os.PathLike[str] | None = None) -> list[ExchangeRate]:
        """From a file or, without one, from the configured source or the European Central Bank."""
        rates = None if file is None else await asyncio.to_thread(rates_in, file)
        return (await self._call(reads.UpdateRates, rates=rates)).data

    async def rates(self) -> list[ExchangeRate]:
        """The latest of each currency."""
        return (await self._call(reads.ListRates)).data

    # Creators

    async def set_listing(
        self,
        id: str,
        *,
        owner: str,
        kind: Literal["app", "model"] = "app",
        markup_bps: int = 0,
        share_bps: int = earning_commands.DEFAULT_SHARE,
        hosted: bool = False,
        **write: Unpack[Write],
    ) -> Listing:
        """Make an account the owner of an app or a model. It earns a share of the markup or, if `hosted`, of all."""
        terms = {"kind": kind, "markup_bps": markup_bps, "share_bps": share_bps, "hosted": hosted}
        return await self._call(earning_commands.SetListing, id=id, owner=owner, **terms, **write)

    async def end_listing(self, id: str, **write: Unpack[Write]) -> Listing:
        """New calls of this app or model carry no markup, and earn nothing."""
        return await self._call(earning_commands.EndListing, id=id, **write)

    def listings(self) -> AsyncIterator[Listing]:
        return self._all(reads.ListListings)

    async def earnings(self, account: str) -> Earnings:
        return await self._call(reads.GetEarnings, account=account)

    async def onboard_creator(
        self,
        account: str,
        *,
        name: str,
        email: str,
        is_business: bool = False,
        country: str = "US",
        return_url: str | None = None,
    ) -> reads.Onboarding:
        """A link on which the owner gives Routable their bank account. It is safe to ask again."""
        who = {"name": name, "email": email, "is_business": is_business, "country": country}
        return await self._call(reads.OnboardCreator, account=account, return_url=return_url, **who)

    async def pay_out(
        self,
        account: str,
        amount: int | None = None,
        *,
        method: earning_commands.Method = "routable",
        reference: str | None = None,
        **write: Unpack[Write],
    ) -> Payout:
        """Pay out mature earnings, by default all. A "manual" payout records a transfer, once for each `reference`."""
        terms = {"amount": amount, "method": method, "reference": reference}
        return await self._call(earning_commands.PayOut, account=account, **terms, **write)

    async def cancel_payout(self, id: str, *, reason: str, **write: Unpack[Write]) -> Payout:
        """Record that a manual transfer came back, which frees its earnings."""
        return await self._call(earning_commands.CancelPayout, id=id, reason=reason, **write)

    async def get_payout(self, id: str) -> Payout:
        return await self._call(reads.GetPayout, id=id)

    def payouts(self, account: str) -> AsyncIterator[Payout]:
        """The owner's payouts, oldest first."""
        return self._all(reads.ListPayouts, account=account)
