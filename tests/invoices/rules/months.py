"""Shorthands for acme's invoices. Amounts are in dollars."""

from datetime import UTC, datetime

from tests.in_memory.invoicing import invoices, run_jobs, seen
from tests.proof.sandbox import at_once
from tillbook import usd
from tillbook.core.earnings.operations import Accrue
from tillbook.core.earnings.queries import EarningQueries
from tillbook.core.earnings.records import Accrual
from tillbook.invoices.operations.collecting import SeeInvoice
from tillbook.invoices.operations.invoices import PayInvoice, WriteOff

JANUARY, FEBRUARY = "2027-01", "2027-02"
BY_STRIPE = {"invoices": {"rail": "stripe"}}


def first_of(month, hour=0):
    return datetime(2027, month, 1, hour, tzinfo=UTC)


def end_month(till, **config):
    till.now = first_of(till.now.month + 1)
    run_jobs(till, **config)
    return invoices(till)[-1]


def owe(till, dollars, **config):
    """Use this much, and return the month's invoice."""
    till.spend(usd(dollars))
    return end_month(till, **config)


def lines(invoice):
    return [(line.model or line.kind, line.amount / usd(1)) for line in invoice.lines]


def standing(till):
    return [(invoice.state, invoice.due / usd(1)) for invoice in invoices(till)]


def pay(till, dollars=None, month=JANUARY, payment_id="wire-1", **more):
    return till.do(PayInvoice, month=month, amount=dollars and usd(dollars), payment_id=payment_id, **more)


def write_off(till, **more):
    return till.do(WriteOff, reason="gone", **more)


def see(till, invoice, state="open", pauses=False, **more):
    return till.do(SeeInvoice, month=invoice.month, seen=seen(invoice, state, **more), pauses=pauses)


def earned(till):
    return sum(accrual.amount for accrual in till.all(Accrual)) / usd(1)


def accrue_repaid(till):
    """Do what the job does, which finds each call once, and return all that has been earned."""
    queries, account = EarningQueries(till.database), till.account
    for call in at_once(queries.repaid_charges(account)):
        till.do(Accrue, charge_id=call.id)
    assert at_once(queries.repaid_charges(account)) == []
    return earned(till)
