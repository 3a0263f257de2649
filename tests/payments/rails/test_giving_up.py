"""Money is given up only on its rail's word or a person's, and is checked again just before it is sent."""

import pytest

from tests.payments.rails.stand_ins.routable import event
from tests.payments.rails.till import REVOKED, on, on_both_databases
from tests.server.pages.browser import Browser, customer
from tillbook import InvalidRequest, Ledger, usd

CREATING = ("POST", "/v1/payables")
FREE, TAKEN = (usd("1000"), 0), (usd("400"), usd("600"))


@pytest.fixture
def routable(till, connect):
    routable = connect("routable")
    routable.clock = till.clock
    till.earn("1000")
    till.onboard(routable)
    return routable


def pay_out(till):
    return till.ledger.pay_out("ada", usd("600"))


def standing(till):
    [payout] = till.ledger.payouts("ada")
    return payout.state, till.earnings


def dead_payout(till, routable, was_made):
    """The first attempt gets no answer, and then the token is revoked."""
    setattr(routable, "after" if was_made else "before", lambda *request: 504 if request == CREATING else None)
    pay_out(till)
    routable.after, routable.before = lambda *request: None, lambda *request: 401
    return till.exhaust_errand()


def recover(provider):
    provider.is_down, provider.before = False, lambda *request: None


def unsent_payout(till, routable):
    routable.is_down = True
    payout = pay_out(till)
    recover(routable)
    return payout


def take_earnings_back(till):
    [call] = till.ledger.charges("fan")
    till.ledger.refund(call.id, reason="a mistake")


def messages(till):
    return [review.message for review in till.ledger.reviews()]


# Dropping an errand


@on_both_databases
def test_a_dropped_payout_that_routable_has_is_booked_and_followed(till, routable):
    dead = dead_payout(till, routable, was_made=True)
    with pytest.raises(InvalidRequest, match=r"cannot say .* answered 401"):
        till.ledger.resolve_outbox(dead.id, "drop")
    recover(routable)
    assert till.ledger.resolve_outbox(dead.id, "drop").state == "pending"
    with pytest.raises(InvalidRequest, match=r"has \$400.00 of mature"):
        pay_out(till)
    routable.set_status(dead.body["about"], "completed")
    till.wait(minutes=1)
    assert (standing(till), len(routable.payables), till.reviews()) == (("paid", TAKEN), 1, [])


def test_a_payout_is_given_up_once_routable_has_none_and_no_attempt_can_be_on_its_way(till, routable):
    dead = dead_payout(till, routable, was_made=False)
    recover(routable)
    till.clock.advance(hours=-5, minutes=-1)
    with pytest.raises(InvalidRequest, match="may still be working on the last attempt"):
        till.ledger.resolve_outbox(dead.id, "drop")
    till.clock.advance(minutes=1)
    with pytest.raises(InvalidRequest, match="routable has no pay_"):
        till.ledger.resolve_outbox(dead.id, "made")
    assert till.ledger.resolve_outbox(dead.id, "drop").state == "done"
    assert (standing(till), routable.payables) == (("canceled", FREE), [])


def test_another_workspace_that_has_no_payable_proves_nothing(till, routable):
    dead = dead_payout(till, routable, was_made=True)
    routable.reset()
    with pytest.raises(InvalidRequest, match="vendor cannot be found"):
        till.ledger.resolve_outbox(dead.id, "drop")


@pytest.mark.parametrize(("word", "end"), [("made", ("paid", TAKEN)), ("not_made", ("canceled", FREE))])
def test_a_person_can_end_the_errand_of_a_rail_that_is_gone_and_the_rail_can_overrule_them(till, routable, word, end):
    routable.lose_next_answer(*CREATING)
    payout = pay_out(till)
    del till.rails["routable"]
    till.restart()
    row = till.ledger.resolve_outbox(f"msg_{payout.id}", word)
    assert standing(till) == end
    for record in (row.error, till.ledger.get_payout(payout.id).failure, till.notices("payout.changed")[-1]):
        assert f"ops said that it was {word.replace('_', ' ')}" in record

    routable.set_status(payout.id, "failed")
    till.set_up("routable", routable.settings())
    till.ledger.reconcile_rails()
    assert standing(till) == ("stalled", TAKEN)


@pytest.mark.parametrize(("can_say", "end"), [(False, ("canceled", FREE)), (True, ("pending", TAKEN))])
def test_the_console_refuses_a_blind_drop_and_takes_a_persons_word_unless_the_rail_knows(till, routable, can_say, end):
    dead_payout(till, routable, was_made=True)
    browser = Browser(str(till.visitor.base_url))
    browser.sign_in(till.token)
    queue = browser.open("/console/review")
    assert "cannot say" in queue.form("Drop").confirm().text
    if can_say:
        recover(routable)
    [link] = [link for link in queue.links if link.endswith("/outcome")]
    assert "The payout of $600.00 to ada is in doubt" in queue.text
    assert "Choose what happened" in browser.open(link).form().send().alert
    page = browser.open(link).form().confirm(answer="not_made")
    assert (page.status, "has it after all" in page.text, standing(till)) == (200, can_say, end)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_retry_does_not_cancel_what_routable_is_still_making(till, routable, status):
    routable.lose_next_answer(*CREATING)
    pay_out(till)
    unlisted = routable.payables.pop()
    routable.before = lambda *request: status if request == CREATING else None
    till.wait(minutes=1)
    assert standing(till) == ("pending", TAKEN)
    routable.payables.append(unlisted)
    till.wait(minutes=1)
    assert [payout.reference for payout in till.ledger.payouts("ada")] == [unlisted["id"]]


@on("stripe", "paypal")
@pytest.mark.parametrize(("was_made", "balance"), [(True, "15"), (False, "25")])
def test_a_dropped_refund_keeps_its_credit_taken_if_the_rail_made_it(till, provider, was_made, balance):
    payment = till.buy(provider)
    setattr(
        provider, "after" if was_made else "before", lambda verb, path: 504 * (verb == "POST" and "/refund" in path)
    )
    till.ledger.refund_payment(payment, usd("10"), reason="asked")
    provider.after = provider.before = lambda *request: None
    till.set_up(provider.name, provider.settings() | REVOKED[provider.name])
    dead = till.exhaust_errand()
    with pytest.raises(InvalidRequest, match="cannot say"):
        till.ledger.resolve_outbox(dead.id, "drop")
    till.set_up(provider.name, provider.settings())
    till.ledger.resolve_outbox(dead.id, "drop")
    till.wait(minutes=1)
    assert (till.balance, len(provider.refunds(payment)), till.errands()) == (usd(balance), was_made, [])


@on("adyen")
def test_a_refund_that_is_turned_down_after_a_lost_answer_waits_for_the_rail_or_a_person(till, provider):
    payment = till.buy(provider)
    provider.before = lambda verb, path: 504 if "/refund" in path else None
    till.ledger.refund_payment(payment, usd("10"), reason="asked")
    recover(provider)
    provider.rejects_refunds = True
    dead = till.exhaust_errand()
    with pytest.raises(InvalidRequest, match="cannot say"):
        till.ledger.resolve_outbox(dead.id, "drop")
    assert till.balance == usd("15")
    till.ledger.resolve_outbox(dead.id, "not_made")
    assert till.balance == usd("25")


@on("adyen")
def test_a_refund_that_a_person_says_was_made_counts_once_when_the_rail_says_so_too(till, provider):
    payment = till.buy(provider)
    provider.lose_next_answer("POST", "/refund")
    [refund] = till.ledger.refund_payment(payment, usd("10"), reason="asked").refunds
    assert till.ledger.resolve_outbox(f"msg_{refund.own_id}", "made").state == "done"
    till.tell(provider, provider.refunds(payment)[0].webhooks)
    assert (till.balance, till.reviews()) == (usd("15"), [])


@on("stripe")
@pytest.mark.parametrize(("was_made", "balance"), [(True, "25"), (False, "0")])
def test_a_dropped_refill_is_credited_if_the_card_was_charged(till, provider, was_made, balance):
    till.save_card(provider)
    charging = ("POST", "/v1/payment_intents")
    setattr(provider, "after" if was_made else "before", lambda *request: 504 if request == charging else None)
    till.refill()
    till.wait(seconds=1)
    provider.after, provider.before = lambda *request: None, lambda *request: 401
    dead = till.exhaust_errand()
    with pytest.raises(InvalidRequest, match="cannot say"):
        till.ledger.resolve_outbox(dead.id, "drop")
    recover(provider)
    till.ledger.resolve_outbox(dead.id, "drop")
    assert (till.balance, len(provider.off_session_charges())) == (usd(balance), was_made)


# Failing again


def test_a_payout_that_is_restarted_and_fails_between_two_looks_raises_another_item(till, routable):
    payout = pay_out(till)
    for _ in range(2):
        till.clock.advance(hours=1)
        till.tell(routable, [failed := routable.set_status(payout.id, "failed")])
        [item] = till.ledger.reviews()
        till.ledger.resolve_review(item.id)
        till.tell(routable, [failed])
        assert till.reviews() == []


@on("stripe")
def test_a_refund_that_was_given_up_then_made_and_then_fails_raises_another_item(till, provider):
    payment = till.buy(provider)
    provider.lose_next_answer("POST", "/refund")
    [refund] = till.ledger.refund_payment(payment, usd("10"), reason="asked").refunds
    provider.is_down = True
    till.ledger.resolve_outbox(f"msg_{refund.own_id}", "not_made")
    till.ledger.resolve_review(next(iter(till.ledger.reviews())).id)
    recover(provider)
    [made] = provider.refunds(payment)
    till.tell(provider, made.webhooks)
    till.tell(provider, provider.fail_refund(made.id))
    assert (till.balance, till.reviews()) == (usd("25"), [("refund_failed", refund.own_id)])


# Just before sending


@on_both_databases
def test_an_unsent_payout_is_canceled_once_its_earnings_are_taken_back(till, routable):
    unsent_payout(till, routable)
    take_earnings_back(till)
    till.ledger.pause("ada")
    till.wait(minutes=1)
    assert (standing(till), routable.payables) == (("canceled", (0, 0)), [])
    assert "$600.00 short of it. It was not sent." in till.notices("payout.changed")[-1]


def test_an_unsent_payout_waits_for_a_pause_to_end_and_is_dated_when_it_goes(till, routable):
    payout = unsent_payout(till, routable)
    till.ledger.pause("ada")
    for _ in range(3):
        till.wait(days=1)
    assert (till.ledger.get_payout(payout.id).failure, routable.payables) == (
        "It waits until the account is resumed.",
        [],
    )
    assert len(till.notices("payout.changed")) == 1
    till.ledger.resume("ada")
    till.wait(hours=1)
    [payable] = routable.payables
    assert (payable["send_on"] > f"{payout.created_at:%Y-%m-%d}", till.ledger.get_payout(payout.id).failure) == (
        True,
        None,
    )


@pytest.mark.parametrize(("arrives", "state"), [(True, "pending"), (False, "canceled")])
def test_a_payout_that_may_be_on_its_way_is_neither_sent_again_nor_canceled_blind(till, routable, arrives, state):
    routable.lose_next_answer(*CREATING)
    payout = pay_out(till)
    unlisted = routable.payables.pop()
    take_earnings_back(till)
    till.wait(minutes=1)
    with pytest.raises(InvalidRequest, match="may still be working"):
        till.ledger.cancel_payout(payout.id, reason="fraud")
    assert standing(till)[0] == "pending"
    routable.payables += [unlisted] * arrives
    till.wait(hours=1)
    assert (standing(till)[0], routable.requests.count(CREATING)) == (state, 1)


def test_an_operator_cancels_an_unsent_payout_even_while_routable_is_down(till, routable):
    routable.is_down = True
    till.ledger.cancel_payout(pay_out(till).id, reason="a mistake")
    recover(routable)
    till.wait(minutes=1)
    assert (standing(till), routable.payables, till.errands()) == (("canceled", FREE), [], [])


def test_the_console_cancels_a_payout_only_while_it_is_unsent(till, routable):
    unsent_payout(till, routable)
    browser = Browser(str(till.visitor.base_url))
    browser.sign_in(till.token)
    [cancel] = [link for link in browser.open("/console/payouts").links if link.endswith("/cancel")]
    assert browser.open(cancel).form().send(reason="not wanted").status == 200
    assert standing(till) == ("canceled", FREE)
    pay_out(till)
    assert [link for link in browser.open("/console/payouts").links if link.endswith("/cancel")] == []


@on_both_databases
@pytest.mark.parametrize(("moment", "end"), [(("GET", "/v1/payables"), "canceled"), (CREATING, "pending")])
def test_of_a_cancellation_and_an_attempt_that_cross_only_one_succeeds(till, routable, moment, end):
    payout, refusals = unsent_payout(till, routable), []

    def cancel(*request):
        if request == moment:
            routable.before = lambda *request: None
            refusals.append(attempt())

    def attempt():
        with Ledger(till.database, clock=till.clock, background=False) as other:
            try:
                other.cancel_payout(payout.id, reason="a mistake")
            except InvalidRequest as refusal:
                return refusal
        return None

    routable.before = cancel
    till.wait(minutes=1)
    was_sent = end == "pending"
    assert (standing(till)[0], len(routable.payables), [bool(one) for one in refusals]) == (end, was_sent, [was_sent])


@pytest.mark.parametrize(("status", "items"), [("needs_approval", 1), ("initiated", 0)])
def test_a_person_is_told_while_a_payout_whose_earnings_are_gone_can_still_be_stopped(till, routable, status, items):
    payout = pay_out(till)
    routable.set_status(payout.id, status)
    take_earnings_back(till)
    till.wait(hours=1)
    assert ["canceled there" in message for message in messages(till)] == [True] * items
    till.tell(routable, [routable.set_status(payout.id, "canceled")])
    assert (till.earnings, till.reviews()) == ((0, 0), [])


@on("stripe", "paypal", "adyen")
def test_an_unsent_refund_does_not_go_out_after_a_chargeback(till, provider):
    payment = till.buy(provider)
    provider.is_down = True
    till.ledger.refund_payment(payment, usd("10"), reason="asked")
    recover(provider)
    till.tell(provider, (dispute := provider.dispute(payment)).webhooks)
    provider.requests.clear()
    for _ in range(2):
        till.wait(hours=1)
    assert [path for verb, path in provider.requests if verb == "POST" and "/refund" in path] == []
    till.tell(provider, provider.win(dispute.id))
    assert till.balance == usd("15" if provider.name == "adyen" else "25")  # Adyen cannot say that it made none.


# What Routable says


def test_a_payable_that_could_not_be_created_frees_its_earnings(till, routable):
    till.tell(routable, [routable.fail_creation(pay_out(till).id)] * 2)
    [message] = messages(till)
    assert (standing(till), "could not create it" in message) == (("canceled", FREE), True)


def test_a_payable_that_has_vanished_without_a_word_is_not_made_again(till, routable):
    routable.fail_creation(pay_out(till).id)
    dead = till.exhaust_errand()
    assert standing(till) == ("pending", TAKEN)
    till.ledger.resolve_outbox(dead.id, "drop")
    assert (standing(till), routable.requests.count(CREATING)) == (("canceled", FREE), 1)


@pytest.mark.parametrize(
    ("name", "change", "told"),
    [
        ("payable.recalled", {}, "the event payable.recalled"),
        ("payable.creation_failed", {}, "the event payable.creation_failed"),
        (None, {"status": "frozen"}, "is frozen, which Tillbook does not know"),
        (None, {"amount": "6000.00"}, "pays $6,000.00"),
        (None, {"pay_to_company": {"id": "mallory"}}, "to mallory"),
        (None, {"currency_code": "CAD"}, "in CAD"),
    ],
)
def test_what_is_unknown_or_differs_raises_one_item_and_frees_nothing(till, routable, name, change, told):
    pay_out(till)
    routable.payables[0] |= change
    for _ in range(2):
        till.tell(routable, [event(routable.payables[0]["id"], name)]) if name else till.ledger.reconcile_rails()
    [message] = messages(till)
    assert (told in message, standing(till)) == (True, ("pending", TAKEN))


def test_a_second_invitation_keeps_both_links(till, routable):
    again = till.ledger.onboard_creator("ada", name="Ada Example", email="ada@example.com")
    assert [(link.asks_for, link.url) for link in again.links] == [
        ("bank account", again.url),
        ("tax form", f"{again.url}/tax-form"),
    ]
    portal = customer(str(till.visitor.base_url).rstrip("/"), till.ledger, "ada")
    page = portal.open("/portal/bank-account").form().send(name="Ada Example", email="ada@example.com")
    assert len([link for link in page.links if "/onboarding/" in link]) == 2


# Routable's history


def test_a_completed_payout_that_fails_on_day_20_is_found_without_a_webhook(till, routable):
    payout = pay_out(till)
    routable.set_status(payout.id, "completed")
    till.wait(days=19)
    assert (standing(till), till.errands()) == (("paid", TAKEN), [])
    till.clock.advance(days=1)
    routable.set_status(payout.id, "failed")
    till.wait(days=1)
    assert (standing(till), till.reviews()) == (("stalled", TAKEN), [("payout_failed", payout.id)])


def copy_of(routable, number, **changes):
    """Another payable like the first, for a payout that the ledger lacks."""
    ids = {"id": f"payable-{number}", "external_id": f"pay_{number:024x}", "status": "completed"}
    routable.payables.append(payable := routable.payables[0] | ids | changes)
    return payable


@on_both_databases
@pytest.mark.parametrize("by", ["webhook", "history"])
def test_a_payout_that_the_ledger_lacks_is_booked_once_even_below_zero(till, routable, by):
    routable.set_status(pay_out(till).id, "completed")
    lost = copy_of(routable, 1)
    for _ in range(2):
        till.tell(routable, [event(lost["id"])]) if by == "webhook" else till.ledger.reconcile_rails()
    payout = till.ledger.get_payout(lost["external_id"])
    assert (payout.state, payout.reference, till.earnings) == ("paid", lost["id"], (-usd("200"), usd("1200")))


@pytest.mark.parametrize(
    ("mark", "advice"), [({}, "onboard its creator again"), ({"reference": None}, "manual payout")]
)
def test_onboarding_again_is_advised_only_if_it_can_find_the_vendor(till, routable, mark, advice):
    routable.set_status(pay_out(till).id, "completed")
    copy_of(routable, 1, pay_to_company={"id": "lost-in-a-restore"}, **mark)
    till.ledger.reconcile_rails()
    assert [advice in message for message in messages(till)] == [True]


def test_history_reads_every_page_and_tells_ours_from_the_rest(till, routable):
    routable.set_status(pay_out(till).id, "completed")
    routable.page_size = 2
    copy_of(routable, 1, external_id="pay_rent")
    copy_of(routable, 2, reference="TB000000-another")
    stray = copy_of(routable, 3, pay_to_company={"id": "stranger"})
    copy_of(routable, 4, reference=None, amount="100.00")
    [report] = till.ledger.reconcile_rails()
    assert (report.booked, report.unplaced, report.not_ours) == (2, 1, 1)
    assert (till.earnings, ("payout_failed", stray["id"]) in till.reviews()) == ((usd("300"), usd("700")), True)
