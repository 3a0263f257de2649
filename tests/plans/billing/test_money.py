"""What Stripe invoiced is what is booked."""

import pytest

from tillbook import usd


def test_tax_is_no_part_of_the_price_and_goes_back_with_its_share(shop):
    shop.till.set_up("stripe", shop.stripe.settings() | {"tax": True})
    shop.join("pro")
    [payment] = shop.ledger.payments("acme")
    assert (shop.charged, payment.amount, payment.fee, shop.till.balance) == ([24], usd(20), usd(4), usd(38))
    refunded = shop.ledger.refund_payment(payment.id, usd(10), reason="goodwill")
    assert [refund["amount"] for refund in shop.stripe.all("refund")] == [1200]
    assert (refunded.fee_returned, shop.till.balance) == (usd(2), usd(19))


@pytest.mark.parametrize(("percent_off", "booked"), [(25, [15, 15]), (100, [])])
def test_a_coupon_lowers_the_money_and_not_the_credit(shop, percent_off, booked):
    shop.join("pro", percent_off)
    shop.renew()
    assert (shop.booked, shop.stands) == (booked, ("pro", "active", 38))


def test_each_part_that_pays_an_invoice_is_booked(shop):
    shop.join("pro")
    shop.stripe.balances[shop.at_stripe["customer"]] = -500
    shop.renew()
    shop.stripe.declines = True
    shop.renew()
    shop.hear(shop.stripe.pay_invoice(shop.now.url, out_of_band=True))
    parts = [(payment.rail, payment.id[:2], payment.amount / usd(1)) for payment in shop.ledger.payments("acme")]
    assert parts[1:] == [("stripe", "pi", 15), ("manual", "in", 5), ("manual", "in", 20)]
    assert (shop.stands, shop.now.prepaid) == (("pro", "active", 38), 0)


def test_what_was_too_small_to_charge_or_was_forgiven_is_not_booked_as_paid(shop):
    shop.join("basic")
    shop.wait(days=29)
    assert shop.ledger.change_plan("acme", "pro").plan == "pro"
    shop.renew()
    shop.stripe.declines = True
    shop.renew()
    shop.stripe.objects[shop.at_stripe["latest_invoice"]].update(pre_payment_credit_notes_amount=500, amount_due=1500)
    shop.hear(shop.stripe.pay_invoice(shop.now.url))
    assert shop.charged == shop.booked == [8, 20.40, 15]


def test_a_dispute_that_is_told_before_its_payment_waits_in_the_inbox(shop):
    late = shop.stripe.complete_checkout(shop.checkout("pro").url)
    dispute = shop.stripe.dispute(shop.stripe.all("payment_intent")[0]["id"])
    shop.till.tell(shop.stripe, dispute.webhooks)
    shop.till.tell(shop.stripe, late[::-1] * 2)
    shop.hear()
    assert (shop.booked, shop.till.balance) == ([20], 0)
    shop.hear(shop.stripe.win(dispute.id))
    assert shop.till.balance == usd(38)


def test_other_sales_raise_no_item(shop):
    shop.join("pro")
    shop.hear([*shop.stripe.sell_elsewhere(shop.at_stripe["customer"]), *shop.stripe.pay_elsewhere().webhooks])
    for intent in shop.stripe.all("payment_intent")[1:]:
        shop.hear([*shop.stripe.refund(intent["id"], 100).webhooks, *shop.stripe.dispute(intent["id"]).webhooks])
    shop.wait(days=30, hours=2)
    assert (shop.booked, shop.till.reviews(), len(shop.stripe.live_subscriptions())) == ([20, 20], [], 2)


def test_an_upgrade_applies_when_a_coupon_makes_both_of_its_lines_zero(shop):
    shop.join("basic", percent_off=100)
    shop.wait(days=15)
    shop.ledger.change_plan("acme", "pro")
    assert (shop.stands, shop.charged) == (("pro", "active", 24), [])
