"""Reconciling with the rails: what holds for each of them, and then the job itself, with Stripe."""

import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.payments.rails.copies import upgrade_identity
from tests.payments.rails.till import BOUGHT, WITH_WEBHOOKS, on, on_both_databases
from tests.support import journal, run_sql
from tillbook import InvalidRequest, usd
from tillbook.engine.queue import CommandQueue
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.operations.facts import Observe
from tillbook.payments.rails.stamps import Stamper

TAKEN_BACK = [*BOUGHT, ("clawback", -usd("25"))]
RESTORED = ("restored", None)
"""The review item of a ledger that finds it has lost a top-up."""


@pytest.fixture
def stripe(till, connect):
    stand_in = connect("stripe")
    stand_in.clock = till.clock
    return stand_in


@pytest.fixture
def observed(monkeypatch):
    """The facts that have reached the rules."""
    facts, submit = [], CommandQueue.submit

    def noting(self, command, *more, **options):
        if isinstance(command, Observe):
            facts.append(command.fact)
        return submit(self, command, *more, **options)

    monkeypatch.setattr(CommandQueue, "submit", noting)
    return facts


def reconcile(till, **options):
    """Answers with how many records were booked, unplaced and not ours."""
    till.clock.advance(minutes=1)
    [report] = till.ledger.reconcile_rails(**options)
    assert report.error is None
    return report.booked, report.unplaced, report.not_ours


@contextmanager
def forgotten(till):
    """What the ledger does meanwhile is lost, and nothing tells it so."""
    with closing(sqlite3.connect(":memory:")) as copy:
        with closing(sqlite3.connect(till.database)) as ledger:
            ledger.backup(copy)
        yield
        till._host.stop()
        with closing(sqlite3.connect(till.database)) as ledger:
            copy.backup(ledger)
    till.restart()


def pay(provider, top_up):
    paying = provider.pay(top_up)
    if provider.name == "paypal":
        provider.capture(paying.payment_id)
    return paying


def sell(stripe, **metadata):
    """A payment by no checkout of this ledger's."""
    intent = stripe._new_intent(2500, "usd", {f"tillbook_{name}": value for name, value in metadata.items()})
    return intent["id"], [stripe._succeed(intent)]


def sold_by_another_ledger(till, stripe):
    theirs = replace(till.top_up(stripe), id="top_theirs")
    return sell(stripe, top_up=theirs.id, stamp=Stamper("staging").stamp(theirs))


def rail_runs(till):
    return [run.error is None for run in till.ledger.runs("rails")][::-1]


def inbox(till):
    with closing(sqlite3.connect(till.database)) as ledger:
        return [id for (id,) in ledger.execute("select distinct payment_id from inbox")]


# Every rail


@on(*WITH_WEBHOOKS, "lightning")
def test_a_lost_payment_is_credited(till, provider):
    paying = pay(provider, top_up := till.top_up(provider))
    assert reconcile(till) == (1, 0, 0)
    assert (journal(till.ledger), till.state_of(top_up), till.reviews()) == (BOUGHT, "paid", [])
    assert [payment.id for payment in till.ledger.payments("acme")] == [paying.payment_id]


@on(*WITH_WEBHOOKS, "lightning")
def test_a_payment_whose_top_up_is_lost_too_is_credited_on_its_terms(till, provider):
    with forgotten(till):
        paying = pay(provider, top_up := till.top_up(provider))
    assert reconcile(till) == (1, 0, 0)
    again = till.ledger.get_top_up(top_up.id)
    assert (again.terms(), again.created_at, again.state) == (top_up.terms(), top_up.created_at, "paid")
    till.tell(provider, paying.webhooks)
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [RESTORED])


@on(*WITH_WEBHOOKS)
def test_a_lost_refund_is_taken_back(till, provider):
    provider.refund(till.buy(provider), 1303)
    assert reconcile(till) == (1, 0, 0)
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("12.50"))]


@on(*WITH_WEBHOOKS)
def test_a_lost_dispute_is_taken_back_and_its_lost_verdict_gives_it_again(till, provider):
    dispute = provider.dispute(till.buy(provider))
    reconcile(till)
    assert (journal(till.ledger), [kind for kind, _ in till.reviews()]) == (TAKEN_BACK, ["dispute"])
    provider.win(dispute.id)
    reconcile(till)
    till.tell(provider, dispute.webhooks)
    assert (till.balance, till.reviews()) == (usd("25"), [])


@on(*WITH_WEBHOOKS)
def test_a_second_run_sends_no_command(till, provider, observed):
    refunded, disputed = (pay(provider, till.top_up(provider)).payment_id for _ in range(2))
    provider.refund(refunded, 1303)
    provider.dispute(disputed)
    reconcile(till)
    assert till.balance == usd("12.50")
    observed.clear()
    assert (reconcile(till), observed) == ((0, 0, 0), [])


@on(*WITH_WEBHOOKS)
def test_the_merchants_other_sales_leave_no_trace(till, provider, observed):
    provider.refund(provider.pay_elsewhere().payment_id, 500)
    provider.dispute(provider.pay_elsewhere("order #7").payment_id)
    assert reconcile(till)[:2] == (0, 0)
    assert (observed, inbox(till), till.reviews()) == ([], [], [])


def test_a_payout_that_is_lost_is_booked_once(till, connect, observed):
    routable = connect("routable")
    till.earn("250")
    till.onboard(routable)
    with forgotten(till):
        payout = till.ledger.pay_out("ada", usd("150"))
    routable.set_status(payout.id, "completed")
    assert (reconcile(till), till.earnings) == ((1, 0, 0), (usd("100"), usd("150")))
    observed.clear()
    assert (reconcile(till), observed) == ((0, 0, 0), [])


# Whose it is


def test_another_sale_that_is_credited_by_hand_brings_the_refund_that_was_skipped(till, stripe):
    id, _ = sell(stripe)
    stripe.refund(id, 500)
    assert reconcile(till) == (0, 0, 1)
    with pytest.raises(InvalidRequest, match="no completed payment"):
        till.ledger.record_payment("acme", usd("25"), payment_id="pi_unknown", rail="stripe")
    with pytest.raises(InvalidRequest, match="cannot buy"):
        till.ledger.record_payment("acme", usd("2500"), payment_id=id, rail="stripe")
    till.ledger.record_payment("acme", usd("25"), payment_id=id, rail="stripe")
    assert till.balance == usd("20")


def test_another_ledgers_payment_and_its_reversals_are_skipped_however_they_come(till, stripe):
    id, webhooks = sold_by_another_ledger(till, stripe)
    unknown = stripe.event("charge.novel", {"object": "charge", "payment_intent": id})
    till.tell(stripe, [*stripe.refund(id, 500).webhooks, *webhooks, unknown])
    assert reconcile(till) == (0, 0, 3)
    assert (inbox(till), till.reviews(), till.balance) == ([], [], 0)


@on_both_databases
def test_a_payment_that_cannot_be_placed_is_shown_once_and_keeps_its_refund(till, stripe, observed):
    id, _ = sell(stripe, top_up="top_unknown")
    stripe.refund(id, 500)
    assert reconcile(till) == (0, 2, 0)
    observed.clear()
    assert (reconcile(till), observed, till.reviews()) == ((0, 2, 0), [], [("unmatched_payment", id)])
    till.ledger.record_payment("acme", usd("25"), payment_id=id, rail="stripe")
    assert (reconcile(till), till.balance, till.reviews()) == ((0, 0, 0), usd("20"), [])


def test_items_that_a_person_has_closed_stay_closed(till, stripe, observed):
    sell(stripe, top_up="top_unknown")
    stripe.event("payment_intent.novel", stripe.objects[till.buy(stripe)])
    assert reconcile(till) == (0, 2, 0)
    assert sorted(kind for kind, _ in till.reviews()) == ["payment_in_doubt", "unmatched_payment"]
    for item in list(till.ledger.reviews()):
        till.ledger.resolve_review(item.id)
    observed.clear()
    assert (reconcile(till), observed, till.reviews()) == ((0, 0, 0), [], [])


def test_no_one_is_told_to_credit_a_test_payment(till, stripe):
    till.tell(stripe, stripe.pay_elsewhere("top_unknown").webhooks)
    [item] = till.ledger.reviews()
    assert "payment record" not in item.message


# Lost top-ups


def test_a_webhook_places_a_payment_whose_top_up_is_lost(till, stripe):
    with forgotten(till):
        paying = stripe.pay(till.top_up(stripe))
    till.tell(stripe, paying.webhooks * 2)
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [RESTORED])


@pytest.mark.parametrize("is_stamp_copied", [True, False], ids=["on another top-up", "on too small a payment"])
def test_a_stamp_buys_only_what_it_was_made_for(till, stripe, is_stamp_copied):
    with forgotten(till):
        top_up = till.top_up(stripe, "100")
    stamp = stripe.session_of(top_up)["metadata"]["tillbook_stamp"]
    id, _ = sell(stripe, top_up=top_up.id + "0" * is_stamp_copied, stamp=stamp)
    items = [RESTORED] * (not is_stamp_copied) + [("unmatched_payment", id)]
    assert (reconcile(till), till.balance, till.reviews()) == ((0, 1, 0), 0, items)


@pytest.mark.parametrize("is_dismissed", [False, True])
def test_a_payment_whose_account_is_lost_waits_for_it_unless_a_person_has_dealt_with_it(till, stripe, is_dismissed):
    with forgotten(till):
        till.ledger.create_account("new")
        webhooks = stripe.pay(till.top_up(stripe, account="new")).webhooks
    assert reconcile(till) == (0, 1, 0)
    restored, item = sorted(till.ledger.reviews(), key=lambda review: review.kind)
    assert (restored.kind, "or its account" in item.message) == ("restored", True)
    if is_dismissed:
        till.ledger.resolve_review(item.id)
    till.ledger.create_account("new")
    assert reconcile(till) == (int(not is_dismissed), 0, 0)
    till.tell(stripe, webhooks)
    till.wait(seconds=10)
    assert (till.ledger.balance("new").balance, till.reviews()) == (0 if is_dismissed else usd("25"), [RESTORED])


def test_a_lost_refill_counts_towards_the_cap(till, stripe):
    till.save_card(stripe)
    till.refill(monthly_cap="30")
    with forgotten(till):
        till.wait(seconds=1)
    assert (len(stripe.off_session_charges()), till.balance) == (1, 0)
    assert reconcile(till) == (1, 0, 0)
    assert till.ledger.get_account("acme").auto_refill.spent == usd("25")


# What changes long after it was made


@pytest.mark.parametrize("unread_days", [1, 45], ids=["by events", "once the events are gone"])
def test_a_late_change_to_an_old_payment_is_found(till, stripe, unread_days, observed):
    refund = stripe.refund(till.buy(stripe), 2606)
    dispute = stripe.dispute(till.buy(stripe))
    till.tell(stripe, refund.webhooks + dispute.webhooks + stripe.lose(dispute.id))
    debit = stripe.start_ach(till.top_up(stripe, method="ach"))
    till.clock.advance(days=10)
    assert (reconcile(till), till.balance) == ((0, 0, 0), 0)

    since = till.clock()
    stripe.fail_refund(refund.id)
    stripe.win(dispute.id)
    stripe.clear_ach(debit.payment_id)
    till.clock.advance(days=unread_days)
    assert (reconcile(till), till.balance) == ((3, 0, 0), usd("75"))
    observed.clear()
    assert (reconcile(till, since=since), observed) == ((0, 0, 0), [])
    till.tell(stripe, stripe.lose(dispute.id))
    assert till.balance == usd("50")


def test_more_than_a_page_is_read_and_only_the_first_findings_are_kept(till, stripe):
    for _ in range(101):
        sell(stripe, top_up="top_unknown")
    [report] = till.ledger.reconcile_rails()
    assert (report.read, report.unplaced, len(report.findings)) == (101, 101, 50)


# The schedule, and failures


def test_it_runs_daily_and_each_hour_after_a_failure(till, stripe):
    reconcile(till)
    stripe.refund(till.buy(stripe), 2606)
    till.wait(hours=23)
    assert rail_runs(till) == [True]
    stripe.is_down = True
    till.wait(hours=1)
    till.wait(seconds=0)
    stripe.is_down = False
    till.wait(hours=1)
    till.wait(hours=1)
    assert (rail_runs(till), journal(till.ledger)) == ([True, False, True], TAKEN_BACK)
    assert len(till.notices("run.failed")) == 1


def test_a_missing_permission_is_told_once_and_nothing_is_missed_meanwhile(till, stripe):
    stripe.refund(till.buy(stripe), 2606)
    stripe.forbidden = {"events"}
    for _ in range(3):
        till.wait(days=2)
    [notice] = till.notices("run.failed")
    assert notice.endswith("give secret_key the permission to read events.")
    stripe.forbidden = set()
    till.wait(hours=1)
    assert journal(till.ledger) == TAKEN_BACK


def test_a_rail_that_fails_does_not_stop_the_next(till, stripe, connect):
    lightning = connect("lightning")
    lightning.pay(till.top_up(lightning))
    stripe.is_down = True
    assert [(report.error, report.booked) for report in till.ledger.reconcile_rails()] == [
        ("Stripe answered 503.", 0),
        (None, 1),
    ]


@pytest.mark.parametrize("fault", ["unreadable", "unbookable"])
def test_one_bad_record_keeps_no_other_out_and_is_read_again(till, stripe, monkeypatch, fault):
    id = till.buy(stripe)
    _, bad, _ = (stripe.refund(id, 500).id for _ in range(3))
    [listed] = (e["data"]["object"] for e in stripe.all("event") if e["data"]["object"].get("id") == bad)
    observe = FactRouter.observe
    with monkeypatch.context() as patch:
        if fault == "unreadable":
            patch.setitem(listed, "amount", None)
        else:
            patch.setattr(FactRouter, "observe", lambda *given: 1 / 0 if given[2].id == bad else observe(*given))
        till.clock.advance(days=5)
        [report] = till.ledger.reconcile_rails()
    assert (report.booked, bool(report.error)) == (2, True)
    assert reconcile(till) == (1, 0, 0)


def test_a_run_that_leaves_a_gap_does_not_move_the_mark(till, stripe):
    stripe.refund(till.buy(stripe), 2606)
    till.clock.advance(days=5)
    assert reconcile(till, since=till.clock() - timedelta(days=1)) == (0, 0, 0)
    assert reconcile(till) == (1, 0, 0)
    with pytest.raises(InvalidRequest, match="future"):
        till.ledger.reconcile_rails(since=till.clock() + timedelta(days=1))


@pytest.mark.parametrize(("is_a_clone", "found"), [(False, (0, 1, 0)), (True, (0, 0, 1))])
def test_an_earlier_upgrades_payment_raises_an_item_but_not_in_a_clone(till, stripe, is_a_clone, found):
    with forgotten(till):
        upgrade_identity(till.database)
        till.restart()
        till.buy(stripe)
    upgrade_identity(till.database)
    if is_a_clone:
        run_sql(till.database, "delete from ledger_identity")
    till.restart()
    assert reconcile(till) == found
