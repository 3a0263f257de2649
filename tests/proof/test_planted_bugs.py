"""A proof that cannot fail shows nothing. Each bug here is a small edit to a real function, and must be caught."""

import inspect
import textwrap
from types import CodeType

import pytest

from tests.proof.bounds import QUICK
from tests.proof.explorer import explore
from tests.proof.simulation import TROUBLES, Calls, simulate
from tests.proof.stripe_billing import StripeBilling
from tests.proof.subscribers import Subscribers
from tests.support import sample
from tillbook import TillbookError
from tillbook.backends.spool.keeping import Spool
from tillbook.core.batches.batch import Batch
from tillbook.core.batches.loading import Loader
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.rules.holds import book_stored
from tillbook.core.credit.records import Grant
from tillbook.core.credit.rules import plan_credit
from tillbook.core.credit.rules.low_credit import may_charge
from tillbook.creators.operations.payouts import PayOut
from tillbook.db.sqlite import database as sqlite
from tillbook.engine.command import Command
from tillbook.leases.operations import DrawOnLease
from tillbook.payments.rules import top_ups
from tillbook.plans.billing.rules import invoices
from tillbook.plans.operations.subscriptions import Renew
from tillbook.plans.rules import timeline

BUGS = {
    "a repeated settle charges again": (
        Settle.apply,
        "return _settle_again(standing, self)",
        "from tillbook.core.calls.rules.billing import bill; "
        "return bill(account, replace(standing, id=account.context.new_id('chg'), hold=None), self, None) "
        "if account.context.has_locks else standing",
    ),
    "a stored settle is never billed": (
        book_stored,
        "call, Command",
        "replace(call, amount=0, cost=0, lines=()), Command",
    ),
    "a release overtakes a stored settle": (Release.apply, "if first and (", "if first and not hold.settling and ("),
    "a hold need not fit": (Reserve.apply, "amount, byok=byok, free", "0, byok=byok, free"),
    "a refund is made twice": (Command.receipt_target, "case None:", "case None | Entry():"),
    "a lease does not shrink": (DrawOnLease.apply, "_shrink(", "bool and ("),
    "a payment is credited twice": (
        top_ups.paid,
        "        return top_up\n    if (fact.local_amount",
        "        credit(account, account.context.new_id('pi'), top_up.rail, top_up, 'again', None)\n"
        "        return top_up\n    if (fact.local_amount",
    ),
    "a refill ignores consent": (may_charge, "is_enabled and ", ""),
    "a payout is paid twice": (Command.receipt_target, "case None:", "case None | object(method=_):"),
    "the spool drops a settle in an outage": (
        Spool._send,
        "is_left = True",
        "is_left = False",
    ),
    "a period is granted twice": (
        Renew.apply,
        "return earlier",
        "return timeline._give(account, earlier.plan, earlier.credit, earlier.period_end, 'again') or earlier",
    ),
    "an invoice that comes late is granted twice": (
        timeline.pay_period,
        "if period.start > account.moment:",
        "if before.state == 'past_due':\n        buy_months(account, terms.plan, credits, 0, None)\n"
        "    if period.start > account.moment:",
    ),
    "a renewal's invoice buys nothing": (
        invoices.book,
        "elif invoice.period:",
        "elif invoice.period and not invoice.is_renewal:",
    ),
    "a paid period is lost": (timeline._renew, "pay_period(account, period, None)", "end(account, 'it ran out')"),
    "credit rolls over past its cap": (plan_credit.roll_over, "rollover_room - carried", "rollover_room"),
    "plan credit earns at face value": (Grant.worth, "self.paid is None", "True"),
    "no version is checked": (Batch.run_from_cache, "Assumptions(versions,", "Assumptions({},"),
    "a batch keeps the version": (
        Batch._collect,
        "state.version = version",
        "state.version = state.version or version",
    ),
    "a cached hold's stored settle is not checked": (Loader._ask, "if table.as_cached:", "if False:"),
    "the shared facts are not checked": (sqlite._write_if, "if assumed.shared_facts and", "if False and"),
    "a key is taken to be new, unchecked": (Loader._ask_database, "assumed.absent.setdefault(lookup, [])", "[]"),
}
SECOND_GUARDS = {
    "a payout is paid twice": (PayOut.apply, "references.keyed_payout_id(state, self.idempotency_key)", "None")
}
"""These would stop the bug by themselves, so they are taken out too."""


def plant(monkeypatch, bug):
    edit(monkeypatch, *BUGS[bug])
    if bug in SECOND_GUARDS:
        edit(monkeypatch, *SECOND_GUARDS[bug])


def edit(monkeypatch, function, right, wrong):
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(right) == 1, f"{function.__name__} has changed, so this bug needs a new place"
    # Inside a class, so that `super()` has the cell that it had.
    source = "class Owner:\n" + textwrap.indent(source.replace(right, wrong), "    ")
    monkeypatch.setattr(function, "__code__", code_in(code_in(compile(source, f"<{function.__name__}>", "exec"))))


def code_in(outer):
    return next(code for code in outer.co_consts if isinstance(code, CodeType))


@pytest.mark.parametrize(
    ("bug", "scenario", "complaint"),
    [
        ("a repeated settle charges again", "one call", "a call is billed wrongly"),
        ("a stored settle is never billed", "one call", "(billed wrongly|another amount)"),
        ("a release overtakes a stored settle", "one call", "a release ended as released"),
        ("a hold need not fit", "a lease and a hold", "a hold that does not fit was admitted"),
        ("a refund is made twice", "one call", "a call is billed wrongly"),
        ("a lease does not shrink", "a lease", "a hold is wrong"),
        ("no version is checked", "two calls", "a heartbeat is wrong"),
        ("a batch keeps the version", "two calls", "a heartbeat is wrong"),
        ("a cached hold's stored settle is not checked", "two calls", "a release ended as released"),
        ("the shared facts are not checked", "a budget for the service", "(does not fit was admitted|Budget 'cap')"),
        ("a key is taken to be new, unchecked", "a second attempt", "(a repeated reserve|was held again)"),
        ("a payment is credited twice", "a payment", "the balance is not what was paid"),
        ("a refill ignores consent", "refills", "a card was charged without consent"),
        ("a payout is paid twice", "payouts", "a repeated payout was not recognised"),
        ("a period is granted twice", "a renewal", "the credit until"),
        ("a paid period is lost", "a renewal", "the plan is wrong"),
        ("credit rolls over past its cap", "a hold over the turn", "the credit is wrong"),
        ("plan credit earns at face value", "a renewal", "creators have earned"),
        ("an invoice that comes late is granted twice", "Stripe's invoices", "the credit is not what was paid for"),
        ("a renewal's invoice buys nothing", "Stripe's invoices", "the credit is not what was paid for"),
    ],
)
def test_the_exploration_catches_it_and_names_the_steps(monkeypatch, bug, scenario, complaint):
    plant(monkeypatch, bug)
    with pytest.raises(AssertionError, match=f"(?s){complaint}.*After: "):
        explore(QUICK[scenario])


@pytest.mark.parametrize(
    ("bug", "business", "complaint"),
    [
        ("a repeated settle charges again", Calls, "a call was billed that no gateway made"),
        ("a stored settle is never billed", Calls, "(was billed 0|answered with another amount)"),
        ("the spool drops a settle in an outage", Calls, "and its gateway expects"),
        ("a payment is credited twice", Calls, "the payments are not those of the rail"),
        ("a payout is paid twice", Calls, "the transfers are not those that were asked for"),
        ("no version is checked", Calls, "(UNIQUE constraint|is not the sum|has a gap)"),
        ("a batch keeps the version", Calls, "(UNIQUE constraint|is not the sum|has a gap)"),
        *sample(
            [
                ("a period is granted twice", Subscribers, "a period was granted twice"),
                ("a paid period is lost", Subscribers, "a paid period was lost"),
                ("credit rolls over past its cap", Subscribers, "credit rolled over past its cap"),
                ("plan credit earns at face value", Subscribers, "did not earn what was paid for it"),
                ("an invoice that comes late is granted twice", StripeBilling, "a period was granted twice"),
                ("a renewal's invoice buys nothing", StripeBilling, "a paid period was lost"),
            ],
            1,
        ),
    ],
)
def test_the_simulation_catches_it_and_names_the_seed(monkeypatch, bug, business, complaint):
    def simulate_until_it_fails():
        for seed in range(TROUBLES.index(max(TROUBLES)), 60, len(TROUBLES)):
            simulate(seed, business)

    plant(monkeypatch, bug)
    with pytest.raises((AssertionError, TillbookError), match=rf"(?s){complaint}.*TILLBOOK_SEED=\d+"):
        simulate_until_it_fails()
