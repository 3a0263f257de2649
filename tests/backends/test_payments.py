"""Every method about payments, rates and creators, through a server. Its answers are those of the local ledger."""

import pytest

from tests.server.outside import BACK
from tillbook import InvalidRequest, Unavailable, usd


@pytest.fixture
def config(outside):
    return outside.config()


@pytest.fixture
def twice_lost(network):
    """The server carries the call out three times, and only its last answer arrives."""

    def twice_lost(method, /, *arguments, **options):
        network.answers_to_lose = 2
        return method(*arguments, **options)

    return twice_lost


def test_top_ups_and_payments(remote, funded, outside, twice_lost):
    top_up = twice_lost(remote.top_up, "acme", usd(25), rail="stripe", method="card", return_url=BACK)
    assert [top_up] == [remote.get_top_up(top_up.id)] == list(remote.top_ups("acme")) == list(funded.top_ups("acme"))
    id = outside.stripe.pay(top_up).payment_id
    assert twice_lost(remote.check_top_up, top_up.id).payment_id == id

    refunded = twice_lost(remote.refund_payment, id, usd(5), reason="unused")
    assert refunded == remote.get_payment(id) == funded.get_payment(id)
    assert [(refund.local_amount, refund.state) for refund in refunded.refunds] == [(500, "succeeded")]
    twice_lost(remote.record_payment, "acme", usd(100), payment_id="wire/1")
    twice_lost(remote.refund_payment, "wire/1", usd(40), reason="unused", reference="wire/2")
    assert list(remote.payments("acme")) == list(funded.payments("acme"))
    assert (len(outside.stripe.refunds(id)), funded.balance("acme").balance) == (1, usd(10 + 25 - 5 + 100 - 40))


def test_a_top_up_during_a_rails_outage_is_finished_with_the_errors_key(remote, funded, outside):
    outside.stripe.is_down = True
    with pytest.raises(Unavailable, match="Stripe answered 503") as failure:
        remote.top_up("acme", usd(25), return_url=BACK)
    outside.stripe.is_down = False
    remote.top_up("acme", usd(25), return_url=BACK, idempotency_key=failure.value.idempotency_key)
    assert [top_up.state for top_up in funded.top_ups("acme")] == ["open"]


def test_refills(remote, funded, outside, twice_lost):
    outside.stripe.save_card(page := twice_lost(remote.save_card, "acme", return_url=BACK))
    remote.check_top_up(page.id)
    refill = twice_lost(remote.set_auto_refill, "acme", threshold=usd(15), amount=usd(20), monthly_cap=usd(50))
    assert refill == funded.get_account("acme").auto_refill
    remote.run_due()
    assert (remote.balance("acme").balance, remote.get_account("acme")) == (usd(30), funded.get_account("acme"))
    assert not twice_lost(remote.end_auto_refill, "acme").enabled
    assert twice_lost(remote.forget_card, "acme").card is None


def test_currencies(remote, funded, twice_lost, tmp_path):
    (file := tmp_path / "rates.csv").write_text("date,currency,per_usd\n2026-12-24,EUR,0.9123456789\n")
    twice_lost(remote.update_rates)
    assert remote.update_rates(file) == remote.rates() == funded.rates()
    assert [(rate.currency, rate.rate) for rate in remote.rates()] == [("EUR", 9_123_456_789), ("JPY", 150 * 10**10)]

    assert twice_lost(remote.set_currency, "acme", "jpy").currency == "JPY"
    assert remote.record_payment("acme", local_amount=3000, currency="JPY", payment_id="wire").amount == usd(20)
    assert remote.balance("acme").local_balance == 4500
    remote.set_currency("acme", "credits", credit_name="gems", credit_value=usd("0.01"))
    assert (remote.balance("acme").currency, remote.balance("acme").local_balance) == ("gems", 3000)


def test_creators(remote, funded, outside, twice_lost):
    """Half of the $400 is markup, and 70% of that is $140."""
    remote.create_account("ann")
    listing = twice_lost(remote.set_listing, "tutor", owner="ann", markup_bps=10_000)
    assert [listing] == list(remote.listings()) == list(funded.listings())
    remote.record_payment("acme", usd(400), payment_id="wire")
    assert remote.price(cost=usd(200), app="tutor").amount == usd(400)
    assert remote.charge("acme", cost=usd(200), app="tutor") == next(funded.charges("acme"))
    assert remote.earnings("ann").available == usd(140)

    link = twice_lost(remote.onboard_creator, "ann", name="Ann Lee", email="ann@example.com")
    outside.routable.complete_onboarding(link.url)
    with pytest.raises(InvalidRequest, match=r"\$100\.00"):
        remote.pay_out("ann", usd(99))
    payout = twice_lost(remote.pay_out, "ann", usd(100))
    assert payout == remote.get_payout(payout.id) == funded.get_payout(payout.id)
    assert (len(outside.routable.companies), [made["amount"] for made in outside.routable.payables]) == (1, ["100.00"])

    by_hand = twice_lost(remote.pay_out, "ann", usd(30), method="manual", reference="cheque")
    assert twice_lost(remote.cancel_payout, by_hand.id, reason="bounced").state == "canceled"
    assert twice_lost(remote.pay_out, "ann", method="credit").amount == remote.balance("ann").balance == usd(40)
    assert list(remote.payouts("ann")) == list(funded.payouts("ann"))
    assert not twice_lost(remote.end_listing, "tutor").active
