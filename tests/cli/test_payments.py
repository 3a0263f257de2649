"""`topup`, `payment`, `refill`, `listing` and `creator`, as an operator reads them."""

from datetime import timedelta

import pytest

from tests.cli.conftest import words
from tests.server.outside import BACK
from tests.servers import client, serving
from tests.support import Clock
from tillbook import Ledger, usd
from tillbook.payments.rules.references import keyed_refund_id

RETURNING = f"--return-url {BACK}"


@pytest.fixture
def payment(tillbook, acme, outside):
    """Of $25, by Stripe."""
    id = tillbook.json(f"topup create acme 25 {RETURNING}")["id"]
    outside.stripe.pay(acme.get_top_up(id))
    return tillbook.json(f"topup check {id}")["payment_id"]


@pytest.fixture
def earned(tillbook, acme, outside):
    """Ann has $140: her 70% of a markup of $200."""
    tillbook("account create ann")
    tillbook("listing set tutor --owner ann --markup-bps 10000")
    acme.record_payment("acme", usd(410), payment_id="wire")
    acme.charge("acme", amount=usd(10))
    return acme.charge("acme", cost=usd(200), app="tutor")


def test_a_top_up(tillbook, acme, outside):
    said = tillbook(f"topup create acme '$25' --method Card {RETURNING}")
    [top_up] = acme.top_ups("acme")
    assert said.splitlines() == [
        f"Top-up  {top_up.id}",
        "State   open",
        "Credit  $25.00",
        "Price   26.06 USD, including a fee of 1.06 USD",
        f"Pay at  {top_up.url}",
    ]
    id = outside.stripe.pay(top_up).payment_id
    assert words(tillbook(f"topup check {top_up.id}")).endswith(f"Payment {id}")
    assert words(tillbook("topup list acme")).endswith(f"stripe checkout $25.00 paid {id}")
    assert words(tillbook("payment list acme")).endswith("stripe 26.06 USD $25.00")


def test_reconciling_with_the_rails(tillbook, outside, payment):
    refund, stray = outside.stripe.refund(payment, 500), outside.stripe.pay_elsewhere("top_unknown")
    table, findings, advice = tillbook("rails reconcile Stripe --since 2020-01-31").split("\n\n")
    assert words(table).startswith("Rail Since Until Read Booked Unplaced Not ours Outcome stripe 2020-01-31 00:00:00Z")
    assert findings.splitlines() == [
        f"Could not place stripe's payment {stray.payment_id}.",
        f"Booked stripe's refund {refund.id}.",
    ]
    assert "tillbook review list" in advice
    outside.stripe.forbidden = {"events"}
    assert "permission to read events" in tillbook("rails reconcile stripe", status=1)
    assert [bool(report["error"]) for report in tillbook.json("rails reconcile stripe", status=1)] == [True]


def test_paying_in_yen(tillbook, outside):
    """The fee is ceil((3,000 + 45) / 0.971) - 3,000."""
    tillbook("rates update")
    assert "Credit $20.00 Price 3,136 JPY, including a fee of 136 JPY, at 150 to the dollar" in words(
        tillbook(f"topup create acme 3,000 --currency jpy {RETURNING}")
    )
    assert tillbook("payment record acme 3,000 --currency jpy --payment-id wire") == (
        "Credited $20.00 to acme for 3,000 JPY, at 150 to the dollar.\n"
    )


def test_a_bank_transfer_and_its_refund_count_once(tillbook, acme):
    record, refund = "payment record acme 100 --payment-id in", "payment refund in 40 --reason unused --reference out"
    assert tillbook(record) == "Credited $100.00 to acme.\n"
    assert tillbook(record).startswith("Already credited")
    assert "Send the money yourself" in tillbook("payment refund in --reason unused", status=1)
    assert tillbook(refund).startswith("Refunded 40.00 USD.\n")
    assert tillbook(refund).startswith("Already asked for. Nothing changed.\n")
    assert acme.balance("acme").balance == usd(70)


def test_a_refund_says_what_became_of_it(tillbook, acme, outside, payment):
    outside.stripe.rejects_refunds = True
    assert "stripe turned down the refund of 1.00 USD" in tillbook(f"payment refund {payment} 1 --reason x", status=1)
    [rejected] = acme.get_payment(payment).refunds
    assert f"acme refund_failed {rejected.own_id} open" in words(tillbook("review"))

    outside.stripe.rejects_refunds = False
    assert tillbook(f"payment refund {payment} 2 --reason x").startswith("Refunded 2.00 USD.\n")
    outside.stripe.is_down = True
    assert "stripe has yet to refund 3.00 USD" in tillbook(f"payment refund {payment} 3 --reason x")
    assert "Clawed back $5.00" in words(tillbook(f"payment show {payment}"))


def test_a_refund_is_not_mistaken_for_an_earlier_one_with_a_key(tillbook, outside, payment):
    key = max(map(str, range(100)), key=lambda key: keyed_refund_id(payment, key))  # Its id sorts after later ones.
    tillbook(f"payment refund {payment} 1 --reason x --idempotency-key {key}")
    outside.stripe.rejects_refunds = True
    assert "turned down the refund of 2.00 USD" in tillbook(f"payment refund {payment} 2 --reason x", status=1)


def test_a_dispute_shows_on_the_payment_the_balance_and_the_review_list(tillbook, acme, outside, payment):
    acme.charge("acme", amount=usd(30))
    dispute = outside.stripe.dispute(payment)
    with serving("tillbook.db", outside.config()) as server:
        for headers, body in dispute.webhooks:
            client(server, None).post("/webhooks/stripe", headers=headers, content=body)
    assert f"Still owed $20.00 Dispute {dispute.id} open" in words(tillbook(f"payment show {payment}"))
    assert "Recovery debt $20.00 (new calls are refused" in words(tillbook("balance acme"))
    assert f"acme dispute {dispute.id} open" in words(tillbook("review"))


def test_an_errand_in_the_outbox(tillbook, acme, outside):
    id = tillbook.json(f"topup create acme 25 {RETURNING}")["id"]
    assert f"acme errand to stripe for {id} pending 0" in words(tillbook("outbox list"))
    assert "only a dead errand" in tillbook(f"outbox resolve msg_{id} drop", status=1)

    config, clock = outside.config(), Clock(acme.get_top_up(id).created_at)
    config["rails"]["stripe"]["secret_key"] = "sk_test_revoked"
    with Ledger("tillbook.db", config=config, clock=clock, background=False) as worker:
        for _ in range(8):
            clock.now += timedelta(hours=6)
            worker.run_due()
    assert f"acme dead_delivery msg_{id} open" in words(tillbook("review"))
    assert tillbook(f"outbox resolve msg_{id} drop") == f"Dropped the errand to stripe for {id}.\n"


def test_refills(tillbook, acme, outside):
    refill = "refill set acme 20 --threshold 5 --monthly-cap 100"
    assert "no saved card" in tillbook(refill, status=1)
    said = tillbook(f"refill save-card acme {RETURNING}")
    [page] = acme.top_ups("acme")
    assert said.endswith(f"\n{page.url}\n")
    outside.stripe.save_card(page)
    assert words(tillbook(f"topup check {page.id}")) == f"Top-up {page.id} State saved"

    terms = "buys $20.00 when below $5.00, up to $100.00 a month"
    assert terms in tillbook(refill)
    assert tillbook("account show acme").endswith(f"card visa ending in 4242, {terms}).\n")
    local = "refill set acme 20.50 --threshold 0 --monthly-cap 1,000 --currency usd"
    assert "buys $20.50 when below $0.00, up to $1,000.00 a month" in tillbook(local)
    assert tillbook.json(local)["local_amount"] == 2050
    assert tillbook("refill end acme") == "acme: auto-refill off.\n"
    assert tillbook.json("refill forget-card acme")["card"] is None


def test_a_model_is_ended_by_the_name_that_listed_it(tillbook, acme):
    tillbook("listing set gpt-4o-mini --kind Model --hosted --owner acme --share-bps 8250")
    assert tillbook("listing end gpt-4o-mini") == "Ended gpt-4o-mini.\n"
    assert words(tillbook("listing list")).endswith("openai/gpt-4o-mini hosted model acme 0% 82.5% ended")
    assert "no app or listed model 'tutor'" in tillbook("listing end tutor", status=1)


def test_what_an_app_earned(tillbook, earned):
    explained = words(tillbook(f"explain {earned.id}"))
    assert "Cost $200.00 Billed $400.00 Earned $140.00 for ann" in explained
    assert "Fee of the app tutor $200.00 100% for ann" in explained
    assert "tutor 1 $200.00 $400.00" in words(tillbook("usage --by app"))
    assert words(tillbook("creator earnings ann")) == "Available $140.00 Maturing $0.00 Paid out $0.00"


def test_payouts(tillbook, acme, outside, earned):
    assert "onboard it first" in tillbook("creator payout ann", status=1)
    link = tillbook("creator onboard ann --name 'Ann Lee' --email ann@example.com").splitlines()[-1]
    outside.routable.complete_onboarding(link)
    again = tillbook("creator onboard ann --name 'Ann Lee' --email ann@example.com")
    assert (again.count("/onboarding/"), "bank account at:" in again, "tax form at:" in again) == (2, True, True)
    outside.routable.rejects_payables = True
    assert "routable $140.00 canceled" in words(tillbook("creator payout ann", status=1))
    outside.routable.rejects_payables = False
    assert "routable $100.00 pending" in words(tillbook("creator payout ann 100"))

    by_hand = "creator payout ann 30 --method manual --reference cheque"
    cancel = f"creator cancel-payout {tillbook.json(by_hand)['id']} --reason bounced"
    assert tillbook(by_hand).startswith("Already made. Nothing changed.\n")
    assert tillbook(cancel).endswith("$30.00 of earnings are free again.\n")
    assert tillbook(cancel) == "Already canceled. Nothing changed.\n"
    tillbook("creator payout ann --method Credit")
    assert words(tillbook("creator payouts ann")).endswith("credit $40.00 paid")
    assert acme.balance("ann").balance == usd(40)


def test_mistakes_are_named_in_dollars_and_reach_no_rail(tillbook, acme, outside):
    tillbook("rates update")
    for command, (status, cause) in {
        "topup create acme 25": (1, "needs a return_url"),
        f"topup create acme 0 {RETURNING}": (2, "above $0.00"),
        f"topup create acme -5 {RETURNING}": (2, "above $0.00"),
        f"topup create acme 0.50 {RETURNING}": (1, "from $1.00 to $10,000.00"),
        f"topup create acme 25 --rail paypal {RETURNING}": (1, "set up: stripe"),
        f"topup create acme 25 --currency eur {RETURNING}": (1, "rate of EUR is not known"),
        "payment record acme $3000 --currency jpy --payment-id x": (2, "a bare number"),
        "payment record acme ¥3000 --currency jpy --payment-id x": (2, "a bare number"),
        "payment record acme 0 --currency jpy --payment-id x": (2, "above zero"),
        "payment record acme 25.5 --currency jpy --payment-id x": (2, "JPY has no decimals"),
        "payment record acme 25,50 --currency eur --payment-id x": (2, "ambiguous"),
        "payment record acme 25 --currency yen --payment-id x": (2, "YEN is not a known currency"),
        "payment refund x -1 --reason x": (2, "above $0.00"),
        "refill set acme 20 --threshold -5 --monthly-cap 100": (2, "below $0.00"),
        "refill set acme 20 --threshold 5 --monthly-cap 10": (1, "at least the amount"),
        "account currency acme credits --credit-value 0": (2, "above $0.00"),
        "listing set tutor --owner acme --markup-bps 40000": (1, "300%"),
        "creator payout acme 0": (2, "above $0.00"),
    }.items():
        assert cause in tillbook(command, status=status), command
    assert (outside.stripe.requests, acme.balance("acme").balance) == ([], usd(10))
