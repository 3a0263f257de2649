"""A restore repeats nothing."""

import asyncio
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.payments.rails.copies import FILE, MARKED, UNMARKED, by, lost, upgrade_identity  # noqa: F401
from tests.server.pages.browser import customer
from tests.support import run_sql
from tillbook import IdempotencyConflict, InvalidRequest, Ledger, Unauthorized, Unavailable, usd
from tillbook.payments.rules import references
from tillbook.upkeep.copy import copy_to_postgres

# ruff: noqa: F811


@pytest.fixture
def stripe(connect):
    return connect("stripe")


@pytest.fixture
def routable(connect, till):
    routable = connect("routable")
    till.earn("350")
    till.onboard(routable)
    return routable


def items(till):
    return [item.message for item in till.ledger.reviews() if item.kind == "restored"]


def refund(till, payment, amount="40", key="ticket-7"):
    return till.ledger.refund_payment(payment, amount=amount and usd(amount), reason="unused", idempotency_key=key)


def spend_all(till):
    till.ledger.charge("acme", amount=till.balance)
    till.wait(minutes=61)
    till.wait(seconds=1)


def earn_from_a_card(till, stripe):
    """Ada has $100 of mature earnings from one payment of acme's."""
    till.ledger.create_account("ada")
    till.ledger.set_listing("poet", owner="ada", markup_bps=10_000, share_bps=10_000)
    payment = till.buy(stripe, "200")
    till.clock.advance(days=-31)
    till.ledger.charge("acme", amount=usd(200), app="poet")
    till.clock.advance(days=31)
    assert till.earnings == (usd(100), 0)
    return payment


@by(*MARKED, UNMARKED)
def test_a_payout_is_not_paid_again(till, routable, lost):
    with lost():
        till.ledger.pay_out("ada")
    with pytest.raises(InvalidRequest, match=r"has \$0.00 of mature earnings"):
        till.ledger.pay_out("ada")
    assert (len(routable.payables), till.earnings) == (1, (0, usd(350)))
    [item] = items(till)
    assert "has caught up with routable" in item
    assert "that the ledger had lost: 1." in item


@by(MARKED[0], UNMARKED)
def test_a_payout_under_the_same_key_is_a_replay(till, routable, lost):
    with lost():
        first = till.ledger.pay_out("ada", amount=usd(100), idempotency_key="december")
    routable.forget_idempotency_keys()
    with pytest.raises(IdempotencyConflict):
        till.ledger.pay_out("ada", amount=usd(101), idempotency_key="december")
    again = till.ledger.pay_out("ada", amount=usd(100), idempotency_key="december")
    assert (again.id, again.replayed, len(routable.payables)) == (first.id, True, 1)


def test_payouts_are_listed_in_the_order_of_time(till, routable):
    made = []
    while len(made) < 5 or made == sorted(made):  # The ids are digests, which may fall into that order by chance.
        till.clock.advance(seconds=1)
        made.append(till.ledger.pay_out("ada", amount=usd(1), method="credit", idempotency_key=str(len(made))).id)
    assert [payout.id for payout in till.ledger.payouts("ada")] == made
    headers = {"authorization": f"Bearer {till.token}"}
    page = till.visitor.get("/v1/accounts/ada/payouts", params={"cursor": made[1], "limit": 2}, headers=headers)
    assert [payout["id"] for payout in page.json()["data"]] == made[2:4]


@by(*MARKED, UNMARKED)
def test_a_refund_under_the_same_key_is_a_replay(till, stripe, lost):
    payment = till.buy(stripe, "100")
    with lost():
        first = refund(till, payment)
    stripe.forget_idempotency_keys()
    with pytest.raises(IdempotencyConflict):
        refund(till, payment, "41")
    again = refund(till, payment)
    assert (again.replayed, again.clawed_back, again.fee_returned) == (True, first.clawed_back, 0)
    assert (len(stripe.refunds(payment)), till.balance, len(items(till))) == (1, usd(60), 1)


@by(UNMARKED)
def test_a_refund_that_is_repeated_while_its_rail_is_down_is_made_once(till, stripe, lost):
    payment = till.buy(stripe, "100")
    with lost():
        refund(till, payment)
    stripe.forget_idempotency_keys()
    stripe.is_down = True
    refund(till, payment)
    stripe.is_down = False
    till.wait(minutes=1)
    assert (len(stripe.refunds(payment)), till.balance, till.errands()) == (1, usd(60), [])


@by(UNMARKED)
def test_a_waiting_refund_is_given_up_once_its_credit_is_found_to_be_gone(till, stripe, lost):
    payment = till.buy(stripe, "100")
    till.ledger.charge("acme", amount=usd(50))
    with lost():
        refund(till, payment, key=None)
    stripe.is_down = True
    refund(till, payment, key=None)
    stripe.is_down = False
    till.wait(minutes=1)
    assert (len(stripe.refunds(payment)), till.balance) == (1, usd(10))


def test_a_lost_refund_in_yen_takes_the_same_credit(till, stripe, lost):
    till.set_rates(USD="1.0837", JPY="163.41")
    payment = till.buy(stripe, "100", currency="JPY")
    with lost():
        refund(till, payment, "33.333333", key=None)
        balance = till.balance
    till.wait(seconds=5)
    assert till.balance == balance


@by(MARKED[0])
def test_the_portal_asks_a_customer_to_confirm_a_refill_that_waits(till, stripe, lost):
    till.save_card(stripe)
    till.ledger.grant("acme", usd(10), reason="trial")
    till.refill("25", monthly_cap="30")
    with lost():
        pass
    till.wait(seconds=5)
    browser = customer(str(till.visitor.base_url).rstrip("/"), till.ledger, "acme")
    assert "paused until you confirm" in browser.open("/portal/billing").text
    saved = browser.open("/portal/auto-refill").form().confirm()
    assert "Auto-refill is on." in saved.text
    assert "paused until you confirm" not in saved.text
    assert till.ledger.last_restore().refills_waiting == ()


@by(*MARKED, UNMARKED)
def test_a_card_is_not_charged_past_its_cap(till, stripe, lost):
    till.begin_a_day(stripe)
    till.save_card(stripe)
    till.ledger.grant("acme", usd(10), reason="trial")
    till.refill("25", monthly_cap="30")
    with lost():
        spend_all(till)
        assert len(stripe.off_session_charges()) == 1
    spend_all(till)
    assert till.ledger.last_restore().refills_waiting == ("acme",)
    till.ledger.resume_refills()
    spend_all(till)
    assert (len(stripe.off_session_charges()), till.balance, till.ledger.get_account("acme").auto_refill.declines) == (
        1,
        0,
        0,
    )


@by(MARKED[0], FILE)
@pytest.mark.parametrize("go_on", [lambda till: till.ledger.resume_refills(), lambda till: till.refill()])
def test_a_card_waits_for_a_persons_word(till, stripe, lost, go_on):
    till.save_card(stripe)
    till.ledger.grant("acme", usd(10), reason="trial")
    till.refill()
    with lost():
        till.ledger.forget_card("acme")
    spend_all(till)
    assert len(stripe.off_session_charges()) == 0
    assert "Accounts whose auto-refill waits, since their customers may have ended it: 1." in items(till)[0]
    go_on(till)
    till.wait(seconds=1)
    assert till.balance == usd(25)


@by(*MARKED, UNMARKED)
def test_a_chargeback_is_booked_before_earnings_are_paid(till, stripe, lost):
    payment = earn_from_a_card(till, stripe)
    with lost():
        till.tell(stripe, stripe.dispute(payment).webhooks)
    with pytest.raises(InvalidRequest, match="mature earnings"):
        till.ledger.pay_out("ada", method="credit")
    assert till.ledger.get_payment(payment).clawed_back == usd(200)


@by(UNMARKED)
def test_an_operator_can_declare_a_restore_that_left_no_sign(till, stripe, lost):
    payment, then = till.buy(stripe, "100"), till.clock()
    with lost():
        stripe.dispute(payment)
    assert till.ledger.last_restore().cause is None
    restore = till.ledger.catch_up_with_rails(restored_to=then)
    assert (restore.cause, restore.behind, till.balance, len(items(till))) == ("operator", [], 0, 1)


def test_money_waits_while_a_rail_is_down_and_calls_do_not(till, stripe, lost):
    payment = earn_from_a_card(till, stripe)
    other = till.buy(stripe, "100")
    stripe.is_down = True
    refund(till, other)
    with lost():
        pass
    till.wait(minutes=1)
    for request in (
        lambda: refund(till, payment, key=None),
        lambda: till.ledger.pay_out("ada", method="credit"),
        lambda: till.ledger.pay_out("ada", method="manual", reference="wire-1"),
    ):
        with pytest.raises(Unavailable, match="has yet to catch up with stripe"):
            request()
    assert till.ledger.charge("acme", amount=usd(1)).amount == usd(1)
    assert "tillbook_rails_behind 1.0" in till.visitor.get("/metrics").text

    stripe.is_down = False
    till.wait(minutes=1)
    assert (len(stripe.refunds(other)), till.ledger.last_restore().behind) == (1, [])
    assert len(items(till)) == len(till.notices("ledger.restored")) == 1


@pytest.mark.parametrize("is_credited_by_hand", [False, True])
def test_a_process_without_the_rails_settings_pays_nothing(till, stripe, lost, is_credited_by_hand):
    earn_from_a_card(till, stripe)
    if is_credited_by_hand:
        till.ledger.reconcile_rails()
        run_sql(till.database, "update payments set top_up = null")
    with lost():
        pass
    with Ledger(till.database, clock=till.clock, background=False) as bare:
        with pytest.raises(Unavailable, match="stripe"):
            bare.pay_out("ada", method="credit")
        till.wait(seconds=5)
        assert bare.pay_out("ada", method="credit").amount == usd(100)


@pytest.mark.parametrize("terms", [{"method": "credit"}, {"method": "manual", "reference": "wire-1"}])
def test_a_process_without_the_rails_settings_pays_nothing_after_an_upgrade(till, stripe, terms):
    stripe.dispute(payment := earn_from_a_card(till, stripe))
    run_sql(till.database, "update restore_watch set mark = 'upgrade'")
    with Ledger(till.database, clock=till.clock, background=False) as bare:
        bare.run_due()
        with pytest.raises(Unavailable, match="stripe"):
            bare.pay_out("ada", **terms)
        till.wait(seconds=5)
        assert (bare.last_restore().behind, bare.get_payment(payment).clawed_back) == ([], usd(200))


def test_a_rail_that_cannot_be_read_needs_a_persons_word(till, connect, lost):
    adyen = connect("adyen")
    till.set_up("adyen", {name: value for name, value in till.rails["adyen"].items() if name != "report_api_key"})
    payment = till.buy(adyen, "100")
    with lost():
        pass
    with pytest.raises(Unavailable):
        refund(till, payment)
    assert "is behind adyen. Not all of its history can be read." in items(till)[0]
    with pytest.raises(InvalidRequest, match="concerns adyen"):
        till.ledger.confirm_rail("stripe")
    assert till.ledger.confirm_rail("Adyen").rails[0].outcome == "ops has confirmed it."
    assert refund(till, payment).clawed_back == usd(40)


@by(*MARKED, UNMARKED)
def test_a_revoked_key_stays_revoked(till, stripe, lost):
    revoked, kept = till.ledger.create_key("acme"), till.ledger.create_key("acme")
    with lost():
        till.ledger.revoke_key(revoked.id)
    till.wait(seconds=5)
    with pytest.raises(Unauthorized, match="revoked"):
        till.ledger.reserve(key=revoked.secret, amount=1)
    assert [key.id for key in till.ledger.restored_keys() if key.account] == [kept.id]
    assert "Keys and tokens" in items(till)[0]


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_restart_is_no_restore(till, stripe):
    refund(till, till.buy(stripe, "100"))
    till.ledger.revoke_key(till.ledger.create_key("acme").id)
    till.restart()
    till.wait(days=1)
    assert (till.ledger.last_restore().cause, till.reviews()) == (None, [])


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize(("away", "cause", "told"), [(1, "failover", 0), (60, "recovery", 1)])
def test_a_new_timeline_needs_a_person_only_after_a_gap(till, stripe, away, cause, told):
    payment = till.buy(stripe, "100")
    till.wait(minutes=1)
    stripe.dispute(payment)
    run_sql(till.database, "update restore_watch set timeline = '00000000'")
    till.wait(minutes=away)
    restore = till.ledger.last_restore()
    assert (restore.cause, restore.behind, len(items(till)), till.balance) == (cause, [], told, 0)


def test_a_backup_of_the_first_release_knows_what_its_earlier_upgrade_sent(till, routable):
    """Such a backup has no mark and no identity. It gets both when it is upgraded."""

    def upgrade():
        till.stop()
        upgrade_identity(till.database)
        run_sql(till.database, "update restore_watch set mark = 'upgrade'")
        till.restart()

    till.stop()
    copy = shutil.copy(till.database, f"{till.database}.old")
    upgrade()
    till.ledger.pay_out("ada")
    assert (till.reviews(), till.notices("ledger.restored")) == ([], [])

    till.stop()
    shutil.move(copy, till.database)
    upgrade()
    till.wait(seconds=5)
    assert (till.earnings, len(items(till))) == ((0, usd(350)), 1)


def test_a_move_to_postgres_is_no_restore(till, stripe, new_postgres_url):
    till.buy(stripe)
    till.stop()
    source, till.database = till.database, new_postgres_url()
    asyncio.run(copy_to_postgres(Path(source), till.database, lambda done: None))
    till.restart()
    till.wait(seconds=5)
    assert (till.ledger.last_restore().cause, till.reviews(), till.balance) == (None, [], usd(25))


def test_a_refund_at_paypal_is_a_replay_too(till, connect, lost):
    paypal = connect("paypal")
    payment = till.buy(paypal, "100")
    with lost():
        refund(till, payment)
    assert (refund(till, payment).replayed, len(paypal.refunds(payment)), till.balance) == (True, 1, usd(60))


def test_a_rail_that_lists_late_stays_behind(till, connect, lost):
    payment = till.buy(adyen := connect("adyen"), "100")
    adyen.reports.is_made = lambda name: False
    with lost():
        pass
    with pytest.raises(Unavailable):
        refund(till, payment)
    assert "is behind adyen. So far it lists only what happened before" in items(till)[0]
    adyen.reports.is_made = lambda name: True
    till.wait(hours=1)
    assert till.ledger.last_restore().behind == []


@by(FILE)
def test_a_plain_copy_repeats_no_refund_that_is_in_no_report_yet(till, connect, lost):
    payment = till.buy(adyen := connect("adyen"), "100")
    adyen.reports.is_made = lambda name: False
    with lost():
        refund(till, payment)
    with pytest.raises(Unavailable):
        refund(till, payment, key="another")
    till.restart()
    assert (len(adyen.refunds(payment)), len(items(till))) == (1, 1)


def test_an_upgrade_waits_for_adyens_report_and_says_so_at_once(till, connect):
    payment = till.buy(adyen := connect("adyen"), "100")
    adyen.reports.is_made = lambda name: False
    run_sql(till.database, "update restore_watch set mark = 'upgrade'")
    with pytest.raises(Unavailable):
        refund(till, payment)
    assert "tillbook restore confirm RAIL" in items(till)[0]
    till.ledger.confirm_rail("adyen")
    assert refund(till, payment).clawed_back == usd(40)


def test_what_the_first_release_sent_is_not_repeated_although_its_key_is_unknown(till, stripe, routable, lost):
    def pay_out(amount="100"):
        return till.ledger.pay_out("ada", amount=usd(amount), idempotency_key="december")

    payment = till.buy(stripe, "100")
    with lost(), patch.multiple(references, keyed_refund_id=lambda *_: None, keyed_payout_id=lambda *_: None):
        refund(till, payment)
        pay_out()
    for repeat in (lambda: refund(till, payment), pay_out):
        with pytest.raises(InvalidRequest, match="of the same amount was made already"):
            repeat()
    assert (len(stripe.refunds(payment)), len(routable.payables)) == (1, 1)
    assert (refund(till, payment, "20").clawed_back, pay_out("101").replayed) == (usd(60), False)


def test_a_ledger_with_no_rails_says_that_it_waits_for_none(tmp_path, clock):
    with Ledger(tmp_path / "no-rails.db", clock=clock, background=False) as ledger:
        restore = ledger.catch_up_with_rails(restored_to=clock())
    assert restore.lines()[1] == "It has no payment rail to catch up with."
