"""Telling the rules what a rail has reported, with no rail in between."""

import asyncio
from contextlib import contextmanager

import pytest

from tillbook import usd
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config
from tillbook.money.currencies import NATIONAL
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.operations.top_ups import OpenTopUp
from tillbook.payments.records.facts import Disputed, Paid, Refunded
from tillbook.payments.records.payments import Offer

on_sqlite = pytest.mark.parametrize("place", ["sqlite"])
on_both_databases = pytest.mark.parametrize("place", ["sqlite", "postgres"])


class Rail:
    """Stripe by name. `local_amount` is in minor units."""

    def __init__(self, runner, backend):
        self._runner, self._backend = runner, backend

    def batch(self, *commands):
        """In one transaction. Answers with each result or error."""

        async def submit():
            return await asyncio.gather(*map(self._backend.services.engine.submit, commands), return_exceptions=True)

        return self._runner.run(submit())

    def submit(self, command):
        [result] = self.batch(command)
        if isinstance(result, Exception):
            raise result
        return result

    def open(self, amount=None, *, account="acme", local_amount=None, **fees):
        offer = Offer(rail="stripe", decimals=NATIONAL, **fees)
        return self.submit(OpenTopUp(account=account, amount=amount, local_amount=local_amount, offer=offer))

    def pay(self, top_up, id):
        terms = {"local_amount": top_up.local_total, "currency": top_up.currency, "live": True}
        return self._tell(Paid(top_up=top_up.id, payment_id=id, **terms))

    def refund(self, payment_id, local_amount, state="succeeded", *, id="re_1", currency="USD", own_id=None):
        terms = {"local_amount": local_amount, "currency": currency, "state": state, "own_id": own_id}
        self._tell(Refunded(payment_id=payment_id, id=id, **terms))

    def dispute(self, payment_id, state="open", *, id=None):
        self._tell(Disputed(payment_id=payment_id, id=id or f"dp_of_{payment_id}", state=state))

    def request_refund(self, payment_id, amount=None):
        """An operator's, which the rail has yet to answer."""
        return self.submit(RefundPayment(account="acme", payment_id=payment_id, amount=amount, reason="asked"))

    def _tell(self, fact):
        return self._runner.run(self._backend.services[FactRouter].observe("stripe", fact))


def disputed(payment_id, state="open"):
    fact = Disputed(payment_id=payment_id, id=f"dp_of_{payment_id}", state=state)
    return Observe(account="acme", rail="stripe", fact=fact)


@contextmanager
def reporting(url, clock):
    with asyncio.Runner() as runner:
        backend = Embedded(url, load_config(None), clock, background=False)
        runner.run(backend.open())
        try:
            yield Rail(runner, backend)
        finally:
            runner.run(backend.close())


def buy(ledger, payment_id, dollars, account="acme"):
    return ledger.record_payment(account, usd(dollars), payment_id=payment_id, rail="stripe")


def owing(ledger):
    """The balance, the debt and the recovery debt."""
    balance = ledger.balance("acme")
    return balance.balance, balance.debt, balance.recovery_debt


def set_rates(ledger, folder, day, **per_usd):
    rows = "".join(f"{day:%Y-%m-%d},{currency},{rate}\n" for currency, rate in per_usd.items())
    (path := folder / "rates.csv").write_text(f"date,currency,per_usd\n{rows}")
    ledger.update_rates(path)
