"""The stand-in's checks against Stripe's SDK can fail, and the events that are listened to exist."""

import inspect

import stripe
from stripe import params

from tests.payments.rails.stand_ins.stripe_types import wrong_fields, wrong_parameters
from tillbook.payments.rails.stripe.billing import news


def test_a_missing_parameter_and_an_unknown_value_are_found():
    given = {"proration_behavior": "sometimes", "proration_date": "today", "pause_collection": {"resumes_at": "1"}}
    assert len(wrong_parameters(params.SubscriptionModifyParams, given)) == 3


def test_a_field_of_an_older_version_and_an_unknown_status_are_found():
    older = {"object": "subscription", "current_period_end": 1, "status": "asleep", "billing_mode": {"type": 1}}
    assert len(wrong_fields(older)) == 3


def test_stripe_has_each_event_that_is_listened_to():
    source = inspect.getsource(stripe.Event)
    assert [type for type in news.TYPES if f'"{type}"' not in source] == []


def test_an_invoice_of_an_older_api_version_still_names_its_account():
    invoice = b"""{"id": "in_1", "object": "invoice", "livemode": true, "customer": "cus_1", "status": "paid",
        "subscription_details": {"metadata": {"tillbook_ledger": "abc", "tillbook_account": "acme"}}}"""
    [heard] = news.of_paid_invoice(invoice, "abc", live=True)
    assert (heard.account, heard.paid_invoice, news.of_paid_invoice(invoice, "abc", live=False)) == ("acme", "in_1", [])
