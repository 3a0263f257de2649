"""What is refused before any rule runs."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.in_memory.till import invalid
from tests.support import NOON
from tillbook import InvalidRequest, Usage
from tillbook.access.operations.keys import CreateKey, CreateToken
from tillbook.core.accounts.operations import SetCurrency
from tillbook.core.budgets.operations.changes import SetBudget
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.holds import Heartbeat
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.credit.operations.allowances import SetAllowance
from tillbook.core.credit.operations.grants import Adjust, GrantCredit, OpenBalance
from tillbook.creators.operations.listings import SetListing
from tillbook.creators.operations.payouts import PayOut
from tillbook.db.records import id_stem
from tillbook.engine.operation import result_type
from tillbook.engine.validation import validated
from tillbook.leases.operations import DrawOnLease, HoldFromLease, OpenLease
from tillbook.payments.operations.payments import RecordPayment
from tillbook.payments.operations.reconciling import ReconcileRails
from tillbook.payments.operations.refills import SetAutoRefill
from tillbook.prices.operations.decisions import SetPrice
from tillbook.pricing.price import Used

IN_PARIS = NOON.astimezone(timezone(timedelta(hours=1)))
HOLD, LEASE = f"hold_{id_stem(NOON)}0", "hold_" + 24 * "a"
TERMS = {"amount": 1, "price_book": 1, "markup_bps": 0, "placed_at": IN_PARIS}
NAME = "text of 1 to 255 characters, with no control characters"

LEAST = {
    GrantCredit: {"amount": 1, "reason": "why"},
    Adjust: {"amount": 1, "reason": "why", "actor": "eve"},
    SetAllowance: {"amount": 1},
    Reserve: {"amount": 1},
    Heartbeat: {"hold_id": HOLD},
    Settle: {"hold_id": HOLD, "used": Used(), "terms": TERMS},
    RecordUsage: {"used": Used()},
    SetBudget: {"id": "cap", "limit": 1, "window": "day"},
    CreateKey: {},
    CreateToken: {"account": None, "name": "ops", "role": "admin"},
    OpenBalance: {"amount": 0, "expires_at": IN_PARIS},
    SetListing: {"account": None, "owner": "ann", "id": "app"},
    PayOut: {},
    OpenLease: {"lease_id": LEASE, "amount": 1},
    DrawOnLease: {"lease_id": LEASE, "hold_id": HOLD, "used": Used(), "terms": TERMS},
    HoldFromLease: {"lease_id": LEASE, "hold_id": HOLD, "terms": TERMS},
    RecordPayment: {"amount": 1, "payment_id": "pi_1"},
    SetAutoRefill: {"threshold": 1, "amount": 2, "monthly_cap": 2},
    SetCurrency: {"currency": "credits"},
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
        (GrantCredit, {"payment_id": "pi_1"}, "kind", 'needs kind="purchased"'),
        (Adjust, {"amount": 0}, "amount", "cannot be zero"),
        (Adjust, {"actor": None}, "actor", "who makes this"),
        (SetAllowance, {"timezone": "Paris"}, "timezone", "not 'Paris'"),
        (Reserve, {"account": None}, "account", "or a customer's key"),
        (Reserve, {"amount": None, "demand": {"input_tokens": 1}}, "amount", "what to hold"),
        (Reserve, {"amount": None, "model": ["m"]}, "input_tokens", "what to hold"),
        (Reserve, {"metadata": {"a": object()}}, "metadata", "must be JSON"),
        (Reserve, {"metadata": {"a": 8185 * "x"}}, "metadata", "8 KiB"),
        (Reserve, {"metadata": {"a": "\\\0"}}, "metadata", "NUL"),
        (Reserve, {"metadata": nested(33)}, "metadata", "more than 32 deep"),
        (Heartbeat, {"usage_so_far": Usage(), "amount_so_far": 0}, "amount_so_far", "not both"),
        (Settle, {"hold_id": LEASE}, "terms", "not those of this hold"),
        (Settle, {"hold_id": "mine"}, "terms", "not those of this hold"),
        (Settle, {"terms": TERMS | {"metadata": {"a": "\0"}}}, "metadata", "NUL"),
        (RecordUsage, {"user": "\ud800"}, None, "lone surrogate"),
        (RecordUsage, {"at": datetime.min.replace(tzinfo=IN_PARIS.tzinfo)}, None, "out of range"),
        (SetBudget, {"timezone": "Paris"}, "timezone", "IANA"),
        *(
            (SetBudget, {"account": None, name: "user"}, "account", f"with {name} needs")
            for name in ("user", "key", "run", "per")
        ),
        (SetBudget, {"per": "run", "run": "r"}, "per", "each run or for one"),
        (CreateToken, {"account": "acme"}, "account", "belongs to no account"),
        (OpenBalance, {"amount": -1}, "expires_at", "cannot expire"),
        (SetListing, {"hosted": True}, "hosted", "can be hosted"),
        (PayOut, {"method": "manual"}, "reference", "needs its transfer's reference"),
        (OpenLease, {"lease_id": HOLD}, "lease_id", "24 hexadecimal digits"),
        *((OpenLease, {name: "low"}, None, "takes no") for name in ("idempotency_key", "run", "priority")),
        (OpenLease, {"byok": True}, None, "takes no"),
        (DrawOnLease, {"terms": None}, "terms", "needs its account and its terms"),
        (DrawOnLease, {"account": None}, "terms", "needs its account and its terms"),
        (HoldFromLease, {"account": None}, "account", "is required"),
        (RecordPayment, {"local_amount": 1}, "amount", "either amount"),
        (SetAutoRefill, {"monthly_cap": 1}, "monthly_cap", "one refill"),
        (SetCurrency, {"currency": "BTC"}, "currency", "one of AUD, BRL, "),
        (SetCurrency, {"currency": "EUR", "credit_name": "gems"}, "currency", "need currency="),
        (SetCurrency, {"currency": "EUR", "credit_value": 1}, "currency", "need currency="),
        (SetCurrency, {"credit_name": "btc"}, "credit_name", "name of a currency"),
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
        ({"op": "settle"}, "op", "op is not a known argument."),
        ({"used": None}, "used", "used is required."),
        ({"user": ""}, "user", f"user must be {NAME}; got ''."),
        ({"user": 2**128 - 1}, "user", f"user must be {NAME}; got {2**128 - 1}."),
        ({"user": 2**128}, "user", f"user must be {NAME}."),
        ({"user": ["a"]}, "user", f"user must be {NAME}."),
        ({"metadata": "private"}, "metadata", "metadata must be a JSON object of at most 50 keys."),
        ({"byok": 1}, "byok", "byok must be true or false; got 1."),
        ({"used": {"cost": "1"}}, "used", "used.cost is not valid: Expected `int | null`, got `str`."),
        (
            {"used": {"usage": {"prompt_tokens": 1}}},
            "used.usage.prompt_tokens",
            "used.usage.prompt_tokens is not a known field.",
        ),
    ],
)
def test_a_wrong_type_is_explained_in_the_fields_own_words(wrong, field, message):
    assert refusal(RecordUsage, **wrong) == invalid(message, field)


def test_a_fault_inside_a_collection_is_named_by_its_place():
    with pytest.raises(InvalidRequest) as in_a_mapping:
        validated(SetPrice, prices={"input_mtok": {"colour": 1}})
    with pytest.raises(InvalidRequest) as in_a_list:
        validated(ReconcileRails, rows=[{"code": "REFUND"}])
    assert (in_a_mapping.value.field, in_a_list.value.field) == ("prices[...].colour", "rows[0].merchant_account")


def test_a_key_is_never_shown_and_a_list_is_described_as_a_whole():
    assert refusal(Reserve, key="tbk_secret\n") == invalid(f"key must be {NAME}.", "key")
    assert refusal(Reserve, model=[""]) == invalid("model must be one model's name, or up to 32.", "model")


@pytest.mark.parametrize("metadata", [{"a": 8184 * "x"}, {"a": "\\u0000"}, {"a": "\\u00\\\\00"}, nested(32)])
def test_metadata_up_to_its_limits_is_kept_as_a_copy(metadata):
    kept = build(Reserve, metadata=metadata).metadata
    assert kept == metadata
    assert kept is not metadata


def test_times_are_kept_in_utc():
    terms = build(Settle, terms=TERMS | {"metadata": {"a": (1,)}}).terms
    assert terms.metadata == {"a": [1]}
    times = [terms.placed_at, build(RecordUsage, at=IN_PARIS).at]
    for kind in (GrantCredit, CreateKey, OpenBalance):
        times.append(build(kind, expires_at=IN_PARIS).expires_at)
    assert {(time, time.tzinfo is UTC) for time in times} == {(NOON, True)}


def test_a_commands_result_is_that_of_its_nearest_typed_base():
    assert result_type(DrawOnLease).__name__ == "Charge"


def test_a_list_with_no_description_of_its_own_has_that_of_its_items():
    assert refusal(Reserve, allowed_models=[""])["message"] == f"allowed_models must be {NAME}."
