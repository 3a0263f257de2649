"""What is refused before any rule runs."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.rules.till import invalid
from tests.support import NOON
from tillbook import InvalidRequest, Usage
from tillbook.core import admin_commands as admin
from tillbook.creators import commands as earning_commands
from tillbook.db.records import id_stem
from tillbook.engine import commands
from tillbook.engine.validation import validated
from tillbook.leases import commands as lease_commands
from tillbook.payments import commands as payment_commands
from tillbook.pricing.price import Used
from tillbook.reconcile import commands as bill_commands

IN_PARIS = NOON.astimezone(timezone(timedelta(hours=1)))
HOLD, LEASE = f"hold_{id_stem(NOON)}0", "hold_" + 24 * "a"
TERMS = {"amount": 1, "price_book": 1, "markup_bps": 0, "placed_at": IN_PARIS}
NAME = "text of 1 to 255 characters, with no control characters"

LEAST = {
    commands.GrantCredit: {"amount": 1, "reason": "why"},
    commands.Adjust: {"amount": 1, "reason": "why", "actor": "eve"},
    commands.SetAllowance: {"amount": 1},
    commands.Reserve: {"amount": 1},
    commands.Heartbeat: {"hold_id": HOLD},
    commands.Settle: {"hold_id": HOLD, "used": Used(), "terms": TERMS},
    commands.RecordUsage: {"used": Used()},
    admin.SetBudget: {"id": "cap", "limit": 1, "window": "day"},
    admin.CreateKey: {},
    admin.CreateToken: {"account": None, "name": "ops", "role": "admin"},
    bill_commands.OpenBalance: {"amount": 0, "expires_at": IN_PARIS},
    earning_commands.SetListing: {"account": None, "owner": "ann", "id": "app"},
    earning_commands.PayOut: {},
    lease_commands.OpenLease: {"lease_id": LEASE, "amount": 1},
    lease_commands.DrawOnLease: {"lease_id": LEASE, "hold_id": HOLD, "used": Used(), "terms": TERMS},
    lease_commands.HoldFromLease: {"lease_id": LEASE, "hold_id": HOLD, "terms": TERMS},
    payment_commands.RecordPayment: {"amount": 1, "payment_id": "pi_1"},
    payment_commands.SetAutoRefill: {"threshold": 1, "amount": 2, "monthly_cap": 2},
    payment_commands.SetCurrency: {"currency": "credits"},
}


def build(kind, /, **fields):
    return validated(kind, **{"account": "acme"} | LEAST[kind] | fields)


def refusal(kind, /, **fields):
    with pytest.raises(InvalidRequest) as refused:
        build(kind, **fields)
    return {name: value for name, value in refused.value.as_dict().items() if value}


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 2 else {"a": [1]}


@pytest.mark.parametrize("kind", LEAST)
def test_the_least_that_a_command_needs_is_enough(kind):
    assert isinstance(build(kind), kind)


@pytest.mark.parametrize(
    ("kind", "wrong", "field", "words"),
    [
        (commands.GrantCredit, {"payment_id": "pi_1"}, "kind", 'needs kind="purchased"'),
        (commands.Adjust, {"amount": 0}, "amount", "cannot be zero"),
        (commands.Adjust, {"actor": None}, "actor", "who makes this"),
        (commands.SetAllowance, {"timezone": "Paris"}, "timezone", "not 'Paris'"),
        (commands.Reserve, {"account": None}, "account", "or a customer's key"),
        (commands.Reserve, {"amount": None, "demand": {"input_tokens": 1}}, "amount", "what to hold"),
        (commands.Reserve, {"amount": None, "model": ["m"]}, "input_tokens", "what to hold"),
        (commands.Reserve, {"metadata": {"a": object()}}, "metadata", "must be JSON"),
        (commands.Reserve, {"metadata": {"a": 8185 * "x"}}, "metadata", "8 KiB"),
        (commands.Reserve, {"metadata": {"a": "\\\0"}}, "metadata", "NUL"),
        (commands.Reserve, {"metadata": nested(33)}, "metadata", "more than 32 deep"),
        (commands.Heartbeat, {"usage_so_far": Usage(), "amount_so_far": 0}, "amount_so_far", "not both"),
        (commands.Settle, {"hold_id": LEASE}, "terms", "not those of this hold"),
        (commands.Settle, {"hold_id": "mine"}, "terms", "not those of this hold"),
        (commands.Settle, {"terms": TERMS | {"metadata": {"a": "\0"}}}, "metadata", "NUL"),
        (commands.RecordUsage, {"user": "\ud800"}, None, "lone surrogate"),
        (commands.RecordUsage, {"at": datetime.min.replace(tzinfo=IN_PARIS.tzinfo)}, None, "out of range"),
        (admin.SetBudget, {"timezone": "Paris"}, "timezone", "IANA"),
        *(
            (admin.SetBudget, {"account": None, name: "user"}, "account", f"with {name} needs")
            for name in ("user", "key", "run", "per")
        ),
        (admin.SetBudget, {"per": "run", "run": "r"}, "per", "each run or for one"),
        (admin.CreateToken, {"account": "acme"}, "account", "belongs to no account"),
        (bill_commands.OpenBalance, {"amount": -1}, "expires_at", "cannot expire"),
        (earning_commands.SetListing, {"hosted": True}, "hosted", "can be hosted"),
        (earning_commands.PayOut, {"method": "manual"}, "reference", "needs its transfer's reference"),
        (lease_commands.OpenLease, {"lease_id": HOLD}, "lease_id", "24 hexadecimal digits"),
        *(
            (lease_commands.OpenLease, {name: "low"}, None, "takes no")
            for name in ("idempotency_key", "run", "priority")
        ),
        (lease_commands.OpenLease, {"byok": True}, None, "takes no"),
        (lease_commands.DrawOnLease, {"terms": None}, "terms", "needs its account and its terms"),
        (lease_commands.DrawOnLease, {"account": None}, "terms", "needs its account and its terms"),
        (lease_commands.HoldFromLease, {"account": None}, "account", "is required"),
        (payment_commands.RecordPayment, {"local_amount": 1}, "amount", "either amount"),
        (payment_commands.SetAutoRefill, {"monthly_cap": 1}, "monthly_cap", "one refill"),
        (payment_commands.SetCurrency, {"currency": "BTC"}, "currency", "one of AUD, BRL, "),
        (payment_commands.SetCurrency, {"currency": "EUR", "credit_name": "gems"}, "currency", "need currency="),
        (payment_commands.SetCurrency, {"currency": "EUR", "credit_value": 1}, "currency", "need currency="),
        (payment_commands.SetCurrency, {"credit_name": "btc"}, "credit_name", "name of a currency"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(kind, wrong, field, words):
    refused = refusal(kind, **wrong)
    assert refused.get("field") == field
    assert words in refused["message"]


@pytest.mark.parametrize(
    ("wrong", "field", "message"),
    [
        ({"colour": 1}, "colour", "colour is not a known argument."),
        ({"used": None}, "used", "used is required."),
        ({"user": ""}, "user", f"user must be {NAME}; got ''."),
        ({"user": 2**128 - 1}, "user", f"user must be {NAME}; got {2**128 - 1}."),
        ({"user": 2**128}, "user", f"user must be {NAME}."),
        ({"user": ["a"]}, "user", f"user must be {NAME}."),
        ({"metadata": "private"}, "metadata", "metadata must be a JSON object of at most 50 keys."),
        ({"byok": 1}, "byok", "byok is not valid: Expected `bool`, got `int`."),
        ({"used": {"cost": "1"}}, "used", "used.cost is not valid: Expected `int | null`, got `str`."),
        (
            {"used": {"usage": {"prompt_tokens": 1}}},
            "used.usage.prompt_tokens",
            "used.usage.prompt_tokens is not a known field.",
        ),
    ],
)
def test_a_wrong_type_is_explained_in_the_fields_own_words(wrong, field, message):
    assert refusal(commands.RecordUsage, **wrong) == invalid(message, field)


def test_a_key_is_never_shown_and_a_list_is_described_as_a_whole():
    assert refusal(commands.Reserve, key="tbk_secret\n") == invalid(f"key must be {NAME}.", "key")
    assert refusal(commands.Reserve, model=[""]) == invalid("model must be one model's name, or up to 32.", "model")


@pytest.mark.parametrize("metadata", [{"a": 8184 * "x"}, {"a": "\\u0000"}, {"a": "\\u00\\\\00"}, nested(32)])
def test_metadata_up_to_its_limits_is_kept_as_a_copy(metadata):
    kept = build(commands.Reserve, metadata=metadata).metadata
    assert kept == metadata
    assert kept is not metadata


def test_times_are_kept_in_utc():
    terms = build(commands.Settle, terms=TERMS | {"metadata": {"a": (1,)}}).terms
    assert terms.metadata == {"a": [1]}
    times = [terms.placed_at, build(commands.RecordUsage, at=IN_PARIS).at]
    for kind in (commands.GrantCredit, admin.CreateKey, bill_commands.OpenBalance):
        times.append(build(kind, expires_at=IN_PARIS).expires_at)
    assert {(time, time.tzinfo is UTC) for time in times} == {(NOON, True)}


def test_a_commands_result_is_that_of_its_nearest_typed_base():
    assert commands.result_type(lease_commands.DrawOnLease).__name__ == "Charge"


def test_a_list_with_no_description_of_its_own_has_that_of_its_items():
    assert refusal(commands.Reserve, allowed_models=[""])["message"] == f"allowed_models must be {NAME}."
