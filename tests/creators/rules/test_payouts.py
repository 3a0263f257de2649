import pytest
from msgspec.structs import replace

from tests.in_memory.paying import disputed, refunded, tell
from tests.in_memory.till import HOUR, MINUTE, command, conflict, has, invalid, not_found
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.alerts.operations import ResolveMessage
from tillbook.core.accounts.operations import Pause, Resume
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.earnings.records import Accrual
from tillbook.core.outbox.operations import GiveUp
from tillbook.core.outbox.records import Message
from tillbook.creators.operations.listings import SetListing
from tillbook.creators.operations.payouts import CancelPayout, PayOut, SetPayee
from tillbook.creators.records import Payout
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.sending import SendPayout
from tillbook.payments.records.errands import RailAnswer
from tillbook.payments.records.facts import PayoutSeen
from tillbook.payments.rules.references import keyed_payout_id
from tillbook.pricing.price import Used
from tillbook.reviews.records import Review

EARNED = usd("5.005")


@pytest.fixture
def owner(till):
    """Acme has $5.005 of mature earnings from ann's call."""
    till.set_prices(earnings_mature_days=0)
    till.do(SetListing, id="app", markup_bps=10_000, share_bps=10_000)
    till.buy(usd(100), "pi_ann", account="ann")
    till.spend(2 * EARNED, account="ann", app="app")
    return till


@pytest.fixture
def payout(owner):
    owner.do(SetPayee, payee="co_1")
    return owner.do(PayOut)


def see(till, payout, state, reference="tr_1", **more):
    tell(till, PayoutSeen(payout=payout.id, state=state, reference=reference, **more), "routable")
    return till.one(Payout)


def left(till):
    return sum(accrual.amount for accrual in till.all(Accrual))


def test_a_payout_takes_the_whole_cents_at_once_and_starts_an_errand(owner, payout):
    assert payout.id.startswith("pay_")
    has(payout, amount=usd(5), state="pending", payee="co_1", actor="operator", created_at=NOON)
    has(owner.one(Accrual, kind="payout"), amount=-usd(5), owner="acme", house="cash:routable", about=payout.id)
    has(owner.one(Message), destination="rail-routable", id=f"msg_{payout.id}")
    assert owner.do(SetPayee, payee="co_2").payee == "co_1"


def test_a_payout_into_credit_is_purchased_credit_to_the_micro_dollar(owner):
    owner.do(SetPayee, payee="co_1")
    owner.do(Pause)
    payout = owner.do(PayOut, method="credit", actor="eve", idempotency_key="k")
    has(payout, amount=EARNED, state="paid", payee=None, actor="eve")
    has(owner.entry, kind="grant", amount=EARNED, house="earnings", reason="earnings", actor="eve", idempotency_key="k")
    assert owner.one(Accrual, kind="payout").house == "earnings"
    assert owner.refusal(CancelPayout, id=payout.id, reason="no") == invalid(naming("into credit"))


def test_cash_goes_only_to_an_owner_who_is_known_owes_nothing_and_is_not_paused(owner):
    assert owner.refusal(PayOut) == invalid(naming("'acme'", "onboard"))
    owner.buy(usd(1))
    owner.spend(usd(1))
    tell(owner, disputed("lost"))
    owes = invalid(naming("'acme'", "$1.00", "into credit"))
    assert owner.refusal(PayOut) == owes
    owner.do(PayOut, method="credit", amount=usd(1))
    owner.do(Pause)
    paused = {"code": "account_paused", "message": naming("'acme'", "paused")}
    assert owner.refusal(PayOut) == paused


def test_a_payout_is_whole_cents_from_its_minimum_to_what_is_mature(owner):
    manual = {"method": "manual", "reference": "t1"}
    assert owner.refusal(PayOut, amount=15_000, **manual) == invalid("$0.015 is not a whole number of cents.", "amount")
    for terms, least in [({"amount": usd("5.01")}, "$0.01"), ({"min_amount": usd(6)}, "$6.00")]:
        message = naming("'acme'", "$5.005", "mature", "at least", least)
        assert owner.refusal(PayOut, **terms, **manual) == invalid(message, "amount")
    assert owner.do(PayOut, amount=usd("0.01"), **manual).amount == usd("0.01")
    assert owner.do(PayOut, amount=1, method="credit").amount == 1


def test_payouts_of_one_batch_count_each_other_and_only_their_owners_earnings(owner):
    owner.do(SetListing, id="anns", account="ann", markup_bps=10_000)
    owner.buy(usd(10))
    *_, first, second, third = owner.batch(
        command(RecordUsage, used=Used(amount=usd(2)), app="anns"),
        command(RecordUsage, used=Used(amount=usd(2)), app="app"),
        command(PayOut, method="manual", reference="t1", amount=usd(1)),
        command(PayOut, method="manual", reference="t2", amount=usd(2)),
        command(PayOut, method="credit"),
    )
    assert [first.amount, second.amount, third.amount] == [usd(1), usd(2), usd("3.005")]


def test_a_manual_transfer_is_recorded_once_and_canceled_once(owner):
    manual = {"method": "manual", "reference": "t1"}
    payout = owner.do(PayOut, amount=usd(2), **manual)
    for amount in (None, usd(2)):
        assert owner.do(PayOut, amount=amount, **manual) == replace(payout, replayed=True)
    assert owner.refusal(PayOut, amount=usd(1), **manual) == conflict(naming("'t1'", "another amount"))
    assert see(owner, payout, "canceled", "t1") == payout
    for is_again in (False, True):
        has(
            owner.do(CancelPayout, id=payout.id, reason="bounced"),
            state="canceled",
            failure="bounced",
            replayed=is_again,
        )
    assert left(owner) == EARNED
    assert owner.refusal(CancelPayout, id="pay_0", reason="no") == not_found(naming("no payout", "'pay_0'"))


def test_only_routable_cancels_a_payout_that_it_has(owner, payout):
    see(owner, payout, "pending")
    there = invalid(naming("at Routable"))
    assert owner.refusal(CancelPayout, id=payout.id, reason="no") == there
    has(see(owner, payout, "canceled", reason="Closed."), state="canceled", failure="Closed.", reference="tr_1")
    see(owner, payout, "canceled")
    assert (left(owner), owner.all(Review)) == (EARNED, [])


def test_each_change_of_state_is_announced_and_a_stalled_payout_keeps_its_earnings(owner, payout):
    see(owner, payout, "pending")
    see(owner, payout, "stalled", reason="Wrong number.")
    what, told = "The payout of $5.00 to 'acme'", {"account": "acme", "payout": payout.id, "amount": usd(5)}
    message = f"{what} has failed. Its earnings stay held until it is restarted or canceled at Routable."
    has(owner.one(Review), kind="payout_failed", about=payout.id, message=message)
    assert left(owner) == usd("0.005")
    see(owner, payout, "paid")
    assert owner.events("payout.changed") == [
        told | {"state": "stalled", "message": f"{what} is stalled. Wrong number."},
        told | {"state": "paid", "message": f"{what} is paid."},
    ]


def test_the_latest_answer_holds_but_a_transfer_that_exists_beats_word_of_none(owner, payout):
    see(owner, payout, "canceled", None, asked_at=NOON + MINUTE)
    has(see(owner, payout, "pending", asked_at=NOON), state="pending", checked_at=NOON)
    message = naming("$5.00", "'acme'", "taken again")
    has(owner.one(Review), kind="payout_failed", about=f"{payout.id} revived", message=message)
    assert see(owner, payout, "paid", asked_at=NOON).state == "paid"
    assert see(owner, payout, "pending", asked_at=NOON - MINUTE).state == "paid"
    assert see(owner, payout, "canceled", None, asked_at=NOON + MINUTE).state == "paid"
    assert see(owner, payout, "canceled").state == "canceled"
    assert len(owner.all(Review)) == 1


def test_a_second_transfer_for_one_payout_is_flagged(owner, payout):
    assert see(owner, payout, "paid") == see(owner, payout, "canceled", "tr_2")
    message = naming(payout.id, "tr_1", "at Routable", "tr_2")
    has(owner.one(Review), kind="payout_failed", about="tr_2", message=message)


@pytest.mark.parametrize("state", [None, "pending", "stalled", "paid"])
def test_a_persons_word_cancels_a_payout_unless_the_rail_has_accepted_it(owner, payout, state):
    if state:
        see(owner, payout, state)
    owner.do(GiveUp, id=f"msg_{payout.id}", lease=None, error="down")
    owner.batch(ResolveMessage(account=payout.account, id=f"msg_{payout.id}", action="not_made"))
    has(owner.one(Payout), state=state or "canceled")


def test_an_unsent_payout_is_canceled_if_its_owner_owes_for_a_reversed_payment(owner, payout):
    owner.buy(usd(10), "pi_own")
    owner.spend(usd(10))
    tell(owner, disputed("open", "pi_own"))
    assert owner.do(SendPayout, id=payout.id, looked_at=NOON, last_sent_at=None) is None
    has(owner.one(Payout), state="canceled", failure="The account owes $10.00 for a reversed payment. It was not sent.")


def test_a_look_or_a_rejection_from_before_the_latest_attempt_counts_for_nothing(owner, payout):
    check = {"id": payout.id, "looked_at": NOON, "last_sent_at": None}
    assert [bool(owner.do(SendPayout, **check)) for _ in range(2)] == [True, False]
    assert see(owner, payout, "canceled", None, asked_at=NOON - MINUTE).state == "pending"
    assert see(owner, payout, "canceled", None, asked_at=NOON).state == "canceled"


def test_an_item_closes_when_its_payout_moves_on_and_a_second_stall_raises_another(owner, payout):
    def open_after(*states, **terms):
        for state in states:
            see(owner, payout, state, **terms)
        return [item.about for item in owner.all(Review, resolution=None)]

    assert [open_after("stalled", "stalled"), open_after("pending"), open_after("stalled")] == [
        [payout.id],
        [],
        [payout.id],
    ]
    assert [open_after("canceled", "paid"), open_after("canceled")] == [[f"{payout.id} revived"], []]
    assert [open_after(state, reference="tr_2") for state in ("pending", "canceled")] == [["tr_2"], []]


def see_unknown(till, state="pending", **more):
    """Routable has a payable of $4.00 whose payout the ledger lacks."""
    terms = {"reference": "tr_1", "payee": "co_1", "amount": usd(4), "is_ours": True} | more
    tell(till, PayoutSeen(payout="pay_lost", state=state, **terms), "routable")


@pytest.mark.parametrize(("made_at", "created_at"), [(NOON - MINUTE, NOON - MINUTE), (None, NOON)])
@pytest.mark.parametrize(("state", "taken"), [("pending", usd(4)), ("paid", usd(4)), ("canceled", 0)])
def test_a_lost_payout_is_booked_from_the_rails_record(owner, state, taken, made_at, created_at):
    owner.do(SetPayee, payee="co_1")
    see_unknown(owner, state, created_at=made_at)
    has(owner.one(Payout), id="pay_lost", state=state, amount=usd(4), payee="co_1", created_at=created_at)
    assert (left(owner), owner.all(Review)) == (EARNED - taken, [])


def test_a_lost_payout_that_names_no_ledger_is_booked_and_flagged(owner):
    owner.do(SetPayee, payee="co_1")
    see_unknown(owner, is_ours=None)
    has(owner.one(Review), about="pay_lost in doubt", message=naming("tr_1", "co_1", "pay_lost", "'acme'"))
    assert left(owner) == EARNED - usd(4)


def test_a_payable_to_another_payee_is_flagged_unless_it_was_canceled(owner):
    owner.do(SetPayee, payee="co_2")
    see_unknown(owner, "canceled")
    assert owner.all(Review) == []
    see_unknown(owner)
    has(owner.one(Review), kind="payout_failed", about="tr_1", message=naming("tr_1", "co_1", "pay_lost", "If"))
    assert (owner.all(Payout), left(owner)) == ([], EARNED)


def test_a_lost_payout_is_announced_and_followed_and_its_key_makes_no_second_one(owner):
    owner.do(SetPayee, payee="co_1")
    id = keyed_payout_id(owner.account, "k")
    tell(owner, PayoutSeen(payout=id, state="pending", reference="tr_1", payee="co_1", amount=usd(4)), "routable")
    has(payout := owner.one(Payout), method="routable", actor="tillbook")
    has(owner.one(Message, id=f"msg_{id}"), destination="rail-routable")
    [event] = owner.events("payout.changed")
    has(event, state="pending", message=naming("$4.00", "is pending. The ledger lacked it", "Routable's record"))
    for other in ({"amount": usd(1)}, {"method": "credit"}):
        assert owner.refusal(PayOut, idempotency_key="k", **other) == conflict(naming("'k'", "another payout"))
    assert owner.do(PayOut, idempotency_key="k", amount=usd(4)) == replace(payout, replayed=True)


def test_a_lost_payout_that_was_canceled_is_stored_in_silence(owner):
    owner.do(SetPayee, payee="co_1")
    see_unknown(owner, "canceled", is_ours=None)
    assert (owner.all(Message), owner.all(Accrual, kind="payout")) == ([], [])


def test_each_doubt_about_a_payable_is_raised_once(owner, payout):
    for told in ({"amount": usd(5), "payee": "co_1"}, {"doubt": "Odd."}, {"amount": usd(6)}, *2 * [{"payee": "co_2"}]):
        see(owner, payout, "paid", **told)
    see(owner, payout, "canceled", amount=usd(7))
    items = owner.all(Review, kind="payout_failed", about=f"{payout.id} in doubt")
    assert sorted(item.message for item in items) == [
        naming("$5.00", "co_1", "tr_1", "$5.00", "co_2"),
        naming("$5.00", "co_1", "tr_1", "$6.00", "co_1"),
        naming("$5.00", "in doubt", "Odd."),
    ]


def test_a_dismissed_failure_is_raised_again_only_for_a_new_one(owner, payout):
    for reason, items in [(None, 1), (None, 1), ("Monday.", 2), ("Monday.", 2), (None, 2), ("Tuesday.", 3)]:
        see(owner, payout, "stalled", reason=reason)
        assert len(owner.all(Review)) == items
        owner.database.read("update reviews set resolution = 'dismissed'")


def take_back(till, cents):
    """Refund Ann's unspent credit, and then so many cents of what she spent. Acme loses half of those."""
    till.do(Observe, account="ann", rail="stripe", fact=refunded(8999 + cents, payment_id="pi_ann"))


def test_a_payout_that_earnings_no_longer_cover_is_flagged_once_while_it_can_be_canceled(owner, payout):
    take_back(owner, 1)
    assert (see(owner, payout, "pending", can_be_canceled=True).failure, left(owner)) == (None, 0)
    take_back(owner, 3)
    has(see(owner, payout, "pending", can_be_canceled=True), failure=naming("taken back"))
    item = owner.one(Review, kind="payout_failed", about=f"{payout.id} uncovered")
    assert item.message == naming("$5.00", "$0.01", "tr_1")
    has(see(owner, payout, "pending"), failure=None)
    assert owner.one(Review).resolution == "mended"
    for _ in range(2):
        has(see(owner, payout, "pending", can_be_canceled=True, reason="Slow."), failure=naming("Slow. Earnings"))
        owner.database.read("update reviews set resolution = 'dismissed'")
    assert len(owner.all(Review)) == 2


def send(till, payout):
    return till.do(SendPayout, id=payout.id, looked_at=till.now, last_sent_at=till.one(Payout).sent_at)


def test_a_payout_is_sent_only_while_earnings_cover_it_and_canceled_once_no_attempt_is_in_flight(owner, payout):
    take_back(owner, 1)
    has(send(owner, payout), sent_at=NOON)
    take_back(owner, 3)
    for wait, state, why in [(HOUR - MINUTE, "pending", "earlier attempt"), (MINUTE, "canceled", "not sent")]:
        owner.wait(wait)
        assert [send(owner, payout), send(owner, payout)] == [None, None]
        has(owner.one(Payout), state=state, failure=naming("are $0.01 short", why))
    assert [event["state"] for event in owner.events("payout.changed")] == ["pending", "canceled"]


def test_the_payout_of_a_paused_owner_waits_until_they_are_resumed(owner, payout):
    send(owner, payout)
    owner.do(Pause)
    assert send(owner, payout) is None
    has(owner.one(Payout), sent_at=NOON, failure=naming("resumed", "earlier attempt"))
    owner.wait(HOUR)
    assert send(owner, payout) is None
    has(owner.one(Payout), state="pending", sent_at=None, failure=naming("resumed"))
    owner.do(Resume)
    has(send(owner, payout), sent_at=owner.now, failure=None)
    see(owner, payout, "pending")
    assert send(owner, payout) is None


def test_a_payout_to_a_former_vendor_is_not_sent(owner, payout):
    owner.database.read("update accounts set payee = 'co_2' where id = 'acme'")
    assert send(owner, payout) is None
    has(owner.one(Payout), state="canceled", failure=naming("The account", "another vendor at Routable"))


@pytest.mark.parametrize(("actor", "who"), [("eve", "eve"), (None, "operator")])
def test_a_payout_that_was_tried_is_canceled_only_once_routable_surely_has_none(owner, payout, actor, who):
    send(owner, payout)
    cancel = {"id": payout.id, "reason": "Unwanted.", "actor": actor}
    assert owner.refusal(CancelPayout, **cancel) == invalid(naming("may have reached", f"msg_{payout.id}"))
    too_early = invalid(naming("Routable", "13:01 UTC"))
    assert owner.refusal(CancelPayout, finding=RailAnswer(NOON, False), **cancel) == too_early
    owner.do(CancelPayout, finding=RailAnswer(NOON + HOUR, False), **cancel)
    has(owner.events("payout.changed")[0], state="canceled", message=naming(who, "before it was sent", "Unwanted."))


@pytest.mark.parametrize("state", ["pending", "stalled"])
def test_a_person_may_say_that_an_accepted_payout_was_made_but_not_that_it_was_not(owner, payout, state):
    see(owner, payout, state)
    word = {"id": f"msg_{payout.id}", "actor": "eve"}
    assert owner.refusal(ResolveMessage, action="not_made", **word) == invalid(naming("tr_1", "Cancel it there"))
    owner.do(ResolveMessage, action="made", **word)
    has(owner.one(Payout), state="paid", failure=naming("eve", "was made", "routable"))
    assert owner.events("payout.changed")[-1]["state"] == "paid"
