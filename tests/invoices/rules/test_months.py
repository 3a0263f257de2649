"""What goes on which invoice."""

from datetime import UTC, timedelta

import pytest
from msgspec.structs import replace

from tests.in_memory.invoicing import draft, invoices, issuer, run_jobs
from tests.in_memory.plans import set_plan, subscribe
from tests.in_memory.till import DAY, HOUR, LARGE, MINUTE, SMALL, has, tokens
from tests.invoices.rules.months import (
    BY_STRIPE,
    FEBRUARY,
    JANUARY,
    end_month,
    first_of,
    lines,
    owe,
    pay,
    see,
    standing,
)
from tests.proof.sandbox import at_once
from tillbook import InvalidRequest, usd
from tillbook.core.accounts.operations import SetCreditLimit, UpdateAccount
from tillbook.core.credit.operations.grants import Adjust
from tillbook.invoices.operations.invoices import SetInvoicing
from tillbook.invoices.operations.months import CloseMonth, NumberInvoice
from tillbook.invoices.records import InvoiceLine, Period, Terms
from tillbook.invoices.rules.calendar import next_period
from tillbook.invoices.rules.totals import in_cents
from tillbook.plans.operations.subscriptions import Renew


def test_the_lines_are_by_model_and_add_up_to_whole_cents(till):
    till.spend(usd(3))
    for model in (SMALL, SMALL, LARGE):
        till.spend(tokens(1_000_300, model=model))
    till.do(Adjust, amount=-usd(2), reason="setup", actor="ops")
    till.grant(usd(5))
    till.do(UpdateAccount, name="Acme", email="a@example.com")
    running, invoice = draft(till), end_month(till)
    assert invoice.lines == running.lines
    assert invoice.lines == (
        InvoiceLine("usage", 10_003_000, LARGE, 1),
        InvoiceLine("usage", 2_000_600, SMALL, 2),
        InvoiceLine("usage", usd(3), None, 1),
        InvoiceLine("adjustment", usd(2)),
        InvoiceLine("credit", -usd(5)),
        InvoiceLine("rounding", -3600),
    )
    has(running, name="Acme", email="a@example.com", state="draft", number=None, total=usd(12))
    has(invoice, month=JANUARY, number=1, state="open", total=usd(12), due=usd(12), carried=3600, tax=0, rail="bank")
    has(invoice, period_start=first_of(1), period_end=first_of(2), due_at=first_of(2) + 30 * DAY, check_at=None)
    [event] = till.events("invoice.issued")
    has(event, account="acme", month=JANUARY, number=1, state="open", total=usd(12), due=usd(12))


def test_rounding_is_carried_until_it_makes_a_cent(till):
    assert [owe(till, "0.004").total for _ in range(5)] == [0, 0, usd("0.01"), 0, usd("0.01")]
    assert lines(invoices(till)[2]) == [("usage", 0.004), ("brought_forward", 0.008), ("rounding", -0.002)]
    assert (len(till.events("invoice.issued")), till.events("invoice.paid")) == (5, [])


def test_a_later_correction_goes_on_the_next_invoice(till):
    early, late = till.spend(usd(10)), till.spend(usd(10))
    till.refund(early, usd(1))
    january = end_month(till)
    till.refund(late, usd(4))
    assert lines(owe(till, 7)) == [("usage", 7), ("correction", -4)]
    assert (invoices(till)[0], lines(january)) == (january, [("usage", 19)])


def test_a_negative_month_lowers_the_oldest_open_invoices(till):
    call = till.spend(usd(10))
    end_month(till)
    owe(till, 5)
    till.refund(call)
    till.grant(usd("2.005"))
    march = end_month(till)
    assert lines(march) == [("correction", -10), ("credit", -2.005), ("credited", 12), ("rounding", 0.005)]
    assert standing(till) == [("credited", 0), ("overdue", 3), ("paid", 0)]
    assert [event["month"] for event in till.events("invoice.closed")] == [JANUARY]
    assert owe(till, "1.005").total == usd(1)


def test_a_refund_of_a_paid_month_is_kept_as_credit_for_the_next(till):
    call = till.spend(usd(10))
    end_month(till)
    pay(till)
    till.refund(call, usd(4))
    assert lines(end_month(till)) == [("correction", -4), ("credit", 4)]
    assert lines(owe(till, 5)) == [("usage", 5), ("credit", -4)]


def test_a_plans_credit_for_the_new_month_leaves_the_last_invoice_due(till):
    till.do(SetCreditLimit, credit_limit=0)
    till.now = first_of(2)
    set_plan(till, "enterprise", price=0, credit=usd(50), credit_limit="unlimited")
    subscribe(till, "enterprise", None)
    assert lines(owe(till, 80)) == [("usage", 80), ("credit", -50)]
    assert lines(owe(till, 60)) == [("usage", 60), ("credit", -50)]
    assert standing(till)[-2:] == [("overdue", 30), ("open", 10)]


def join_enterprise(till, price=0, payment_id=None):
    till.now = first_of(2)
    set_plan(till, "enterprise", price=price, credit=usd(50), credit_limit="unlimited")
    subscribe(till, "enterprise", payment_id)


@pytest.mark.parametrize("is_paid", [False, True])
def test_a_plans_credit_that_goes_unused_does_not_forgive_an_earlier_month(till, is_paid):
    join_enterprise(till)
    owe(till, 80)
    if is_paid:
        pay(till, month=FEBRUARY)
    assert lines(owe(till, 10)) == [("usage", 10), ("credit", -10)]
    assert standing(till)[1] == (("paid", 0) if is_paid else ("overdue", 30))
    has(till.account, balance=usd(50 if is_paid else 20))


def test_a_plans_first_credit_leaves_earlier_debt_owed(till):
    till.spend(usd(7))
    join_enterprise(till)
    has(till.account, debt=usd(7))


def test_a_plans_credit_that_is_paid_late_or_comes_back_covers_its_own_month_only(till):
    join_enterprise(till, usd(20), "pi_1")
    owe(till, 80)
    till.spend(usd(40))
    till.wait(DAY)
    till.do(Renew, payment_id="pi_2")
    has(till.account, debt=usd(30), balance=-usd(20))
    covered = till.spend(usd(10))
    till.spend(usd(4))
    till.refund(covered)
    has(till.account, debt=usd(30), balance=-usd(24))


def test_a_plans_credit_repays_any_debt_of_an_account_that_is_not_invoiced(till):
    till.do(SetInvoicing, enabled=False)
    till.spend(usd(7))
    join_enterprise(till)
    has(till.account, debt=0)


def test_months_without_a_job_each_get_their_own_invoice(till):
    for month, dollars in ((2, 1), (4, 2), (5, 4)):
        till.spend(usd(dollars))
        till.now = first_of(month)
    run_jobs(till)
    assert [(each.number, each.total) for each in invoices(till)] == [(1, usd(1)), (2, usd(2)), (3, 0), (4, usd(4))]
    assert [event["number"] for event in till.events("invoice.issued")] == [1, 2, 4]
    assert {each.due_at for each in invoices(till)} == {first_of(5) + 30 * DAY}


@pytest.mark.parametrize(("zone", "hours"), [("Asia/Tokyo", -9), ("America/Los_Angeles", 8)])
def test_a_month_ends_in_the_accounts_zone_and_a_change_leaves_no_gap(till, zone, hours):
    owe(till, 1)
    till.spend(usd(2))
    till.do(SetInvoicing, timezone=zone, due_days=0)
    till.now = (end := first_of(3) + hours * HOUR) - timedelta(microseconds=1)
    till.spend(usd(4))
    run_jobs(till)
    has(till.account, invoice_due_at=end)
    till.now = end
    till.spend(usd(8))
    run_jobs(till)
    has(invoices(till)[1], month=FEBRUARY, period_start=first_of(2), period_end=end, total=usd(6), due_at=end)
    has(draft(till), month="2027-03", period_start=end, total=usd(8), timezone=zone)


def test_a_zone_that_is_behind_does_not_repeat_a_month(till):
    owe(till, 1)
    till.do(SetInvoicing, enabled=False)
    till.wait(HOUR)
    till.do(SetInvoicing, enabled=True, timezone="America/Los_Angeles")
    has(draft(till), month=FEBRUARY, period_start=first_of(2))


def test_the_configured_zone_is_the_default(till):
    till.now = first_of(2) - HOUR
    run_jobs(till, timezone="Europe/Paris")
    has(invoices(till)[0], timezone="Europe/Paris", period_end=till.now)


def test_sums_that_a_late_commit_has_outdated_are_refused(till):
    period = Period(JANUARY, "UTC", first_of(1), first_of(2))

    def sums():
        return {"period": period, "booked": at_once(issuer(till).queries.booked_in("acme", period, None))}

    till.spend(usd(1))
    stale = sums()
    till.spend(usd(2))
    assert till.do(CloseMonth, terms=Terms(), **sums()) is None
    till.now = first_of(2)
    assert till.do(CloseMonth, terms=Terms(), **stale) is None
    has(till.do(CloseMonth, terms=Terms(), **sums()), total=usd(3), number=None)
    assert till.do(CloseMonth, terms=Terms(), **sums()) is None
    assert till.do(CloseMonth, account="ann", terms=Terms(), **sums()) is None


def test_a_process_whose_clock_lags_books_in_the_next_month(till):
    owe(till, 1)
    till.wait(-MINUTE)
    till.spend(usd(2))
    has(till.entry, booked_at=first_of(2))


def test_a_number_that_a_crash_left_unused_is_used_and_never_changes(till):
    till.do(SetCreditLimit, account="ann", credit_limit=usd(5))
    till.database.read(f"insert into invoice_numbers values (1, 'ann', '{JANUARY}')")
    has(end_month(till), number=2)
    has(till.do(NumberInvoice, account="ann", month=JANUARY, number=7), number=1)


def test_a_prepaid_account_is_not_invoiced_even_in_debt(till):
    till.spend(usd(3), account="ann")
    end_month(till)
    assert invoices(till, "ann") == []


def test_a_setting_leaves_the_others_and_the_months_that_await_their_invoices(till):
    till.do(SetInvoicing, due_days=3)
    till.spend(usd(10))
    till.now = first_of(2)
    till.do(SetInvoicing, rail="bank")
    run_jobs(till)
    has(invoices(till)[0], month=JANUARY, total=usd(10), due_at=till.now + 3 * DAY)


def test_switching_off_forgets_what_was_paid_ahead_of_an_invoice(till):
    till.now = first_of(2)
    till.buy(usd(1))
    till.do(SetInvoicing, enabled=False)
    has(till.account.invoicing, since=None, early=())


def test_switching_on_skips_old_months_and_brings_their_debt_forward(till):
    till.do(SetInvoicing, enabled=False)
    till.spend(usd(10))
    till.buy(usd(7))
    till.now = first_of(3)
    with pytest.raises(InvalidRequest):
        draft(till)
    till.spend(usd(1))
    till.do(SetInvoicing, enabled=True)
    assert lines(end_month(till)) == [("usage", 1), ("brought_forward", 3)]
    assert [invoice.month for invoice in invoices(till)] == ["2027-03"]


def test_an_account_that_turns_prepaid_is_invoiced_until_it_has_paid(till):
    till.now = first_of(2)
    till.spend(usd(2))
    till.do(SetCreditLimit, credit_limit=0)
    run_jobs(till)
    end_month(till)
    pay(till, month=FEBRUARY)
    end_month(till)
    till.now = first_of(6)
    run_jobs(till)
    assert standing(till) == [("paid", 0)] * 3
    till.do(SetCreditLimit, credit_limit=usd(9))
    has(owe(till, 3), month="2027-06", period_start=first_of(6), lines=(InvoiceLine("usage", usd(3), None, 1),))


def test_what_is_voided_or_refunded_after_the_credit_limit_has_gone_is_on_a_later_invoice(till):
    call = till.spend(usd(10))
    till.do(SetCreditLimit, credit_limit=0)
    see(till, end_month(till, **BY_STRIPE), "void")
    assert lines(end_month(till)) == [("voided", 10)]
    till.refund(call, usd(4))
    end_month(till)
    assert [due for _, due in standing(till)] == [0, 6, 0]


def test_less_than_stripe_collects_waits_for_the_next_invoice(till):
    small = owe(till, "0.49", **BY_STRIPE)
    assert (lines(small), small.rail) == ([("usage", 0.49), ("carried", -0.49)], "bank")
    has(owe(till, "0.01", **BY_STRIPE), total=usd("0.50"), rail="stripe", tax=0, check_at=till.now)
    has(owe(till, 1, tax=True, **BY_STRIPE), tax=None)


def test_lines_in_cents_add_up_however_many_there_are(till):
    models = tuple(InvoiceLine("usage", 15_000 + number, f"m{number}") for number in range(150))
    many = in_cents(replace(draft(till), lines=models, total=usd("2.26")))
    assert (many[0], len(many), many[-1]) == (("m50", 20_000), 101, ("Other lines and rounding", usd("0.26")))
    full = in_cents(replace(draft(till), lines=models[:100], total=usd("1.50")))
    assert (full[-1], {type(amount) for _, amount in full}) == (("Rounding", -usd("0.50")), {int})
    few = (InvoiceLine("usage", 14_999, "a"), InvoiceLine("usage", 4000, "b"), InvoiceLine("rounding", -8999))
    assert in_cents(replace(draft(till), lines=few, total=10_000)) == [("a", 10_000)]


def test_the_first_month_is_that_of_the_accounts_zone(till):
    first = next_period(None, first_of(12) - HOUR, "Asia/Tokyo")
    assert (first.month, first.start) == ("2027-12", first_of(12) - 9 * HOUR)
    assert first.start.tzinfo is UTC
    last = replace(draft(till), month="2027-10", period_end=first_of(11))
    assert next_period(last, first_of(11) + DAY, "Asia/Tokyo").start == first_of(11)
    assert next_period(last, first_of(12), "UTC").month == "2027-12"


@pytest.mark.parametrize(("dollars", "kind"), [("0.009", "rounding"), ("0.01", "carried")])
def test_a_month_that_only_carries_something_on_is_no_event(till, dollars, kind):
    owe(till, dollars, **BY_STRIPE)
    assert [line.kind for line in end_month(till, **BY_STRIPE).lines] == ["brought_forward", kind]
    assert len(till.events("invoice.issued")) == 1


def test_a_prepaid_account_is_still_invoiced_for_a_cent_or_a_month_that_has_ended(till):
    till.do(SetCreditLimit, credit_limit=0)
    till.now = first_of(3)
    run_jobs(till)
    assert (len(invoices(till)), till.account.invoice_due_at, till.account.invoicing.since) == (2, None, None)
    till.do(SetCreditLimit, credit_limit=1)
    till.do(SetCreditLimit, credit_limit=0)
    till.now = first_of(4)
    till.spend(usd("0.01"))
    run_jobs(till)
    has(till.account, invoice_due_at=first_of(5))
    has(till.account.invoicing, since=first_of(4))


def test_what_was_paid_before_a_rest_is_not_brought_forward(till):
    owe(till, 10)
    pay(till, 4)
    till.do(SetInvoicing, enabled=False)
    till.spend(usd(1))
    till.now = first_of(4)
    till.do(SetInvoicing, enabled=True)
    assert lines(end_month(till)) == [("brought_forward", 1)]
