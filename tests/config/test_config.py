import re

import pytest

from tillbook import InvalidRequest, Ledger, Usage
from tillbook.config import load_config

TOML = """
[pricing]
markup_bps = 550
floor_per_mtok = "0.01"
overrun = "absorb"

[pricing.models."local/my-llama"]
input_mtok = "0.20"
output_mtok = "0.60"
"""


NOWHERE = "http://127.0.0.1:1"
"""Opening a ledger calls no rail."""
STRIPE = {"secret_key": "sk_test_hunter2", "base_url": NOWHERE}
X402 = {"facilitator_url": NOWHERE, "pay_to": "0x" + "1" * 40, "network": "base-sepolia"}


def settings(source):
    return load_config(source).pricing.settings()


def own_model(prices, name="local/llama"):
    return {"pricing": {"models": {name: prices}}}


@pytest.mark.parametrize(
    "text",
    [
        TOML,
        "\ufeff" + TOML.replace("\n", "\r\n"),
        TOML.replace('"0.20"', "0.20"),
        TOML.replace('"0.20"', '"$0.20"'),
        TOML.replace("550", '"550"'),
        TOML.replace("absorb", "Absorb"),
    ],
    ids=["plain", "windows", "bare number", "dollar sign", "quoted number", "capital"],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (path := tmp_path / "tillbook.toml").write_bytes(text.encode())
    read = settings(path)
    assert (read.markup_bps, read.floor, read.overrun) == (550, 10_000, "absorb")
    assert read.models["local/my-llama"].standard[0].rates["input_tokens"].base == 200_000


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"prcing": {}}, "`prcing`"),
        ({"pricing": {"markup": 5}}, "`markup`"),
        ({"pricing": {"markup_bps": 5.5}}, "pricing.markup_bps"),
        ({"pricing": {"markup_bps": -1}}, "pricing.markup_bps"),
        ({"pricing": {"overrun": "ignore"}}, 'pricing.overrun must be "bill" or "absorb"'),
        ({"pricing": {"floor_per_mtok": 0.01}}, "pricing.floor_per_mtok: Dollars must be text"),
        ({"pricing": {"floor_per_mtok": "-1"}}, "pricing.floor_per_mtok must be from $0"),
        (own_model({"input_mtok": "1"}, "llama"), '"llama" must be named "provider/model"'),
        (own_model({}), '"local/llama" needs prices'),
        (own_model("0.20"), '"local/llama" needs prices'),
        (own_model({"input": "1"}), "unknown key `input`"),
        (own_model({"input_mtok": "0,20"}), "\"local/llama\".input_mtok: '0,20' is ambiguous"),
        (own_model({"input_mtok": {"base": "1", "tier": []}}), "input_mtok: Object contains unknown field `tier`"),
        (own_model({"cache_read_mtok": "1"}), "also needs a price for input_mtok"),
    ],
)
def test_an_error_names_the_key_and_creates_nothing(tmp_path, config, message):
    with pytest.raises(InvalidRequest, match=re.escape(message)):
        Ledger(tmp_path / "ledger.db", config=config)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "cannot read"), (b"\n[pricing", "not valid TOML"), (TOML.encode("utf-16"), "UTF-8")]
)
def test_an_unreadable_file_is_named(tmp_path, content, cause):
    path = tmp_path / "tillbook.toml"
    if content:
        path.write_bytes(content)
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        load_config(path)
    assert str(path) in str(refusal.value)


def test_any_value_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("MARKUP", "1000")
    monkeypatch.setenv("NUMBER", "2")
    config = own_model({"input_mtok": {"base": "1", "tiers": [{"start": "env:NUMBER", "price": "env:NUMBER"}]}})
    config["pricing"]["markup_bps"] = "env:MARKUP"
    with Ledger(":memory:", config=config) as ledger:
        assert ledger.price("local/llama", usage=Usage(input_tokens=1000)).amount == 2200


def test_a_missing_variable_is_named_with_its_key(monkeypatch):
    monkeypatch.delenv("MARKUP", raising=False)
    with pytest.raises(InvalidRequest, match=r"pricing\.markup_bps needs the environment variable MARKUP"):
        load_config({"pricing": {"markup_bps": "env:MARKUP"}})


@pytest.mark.parametrize(
    ("rails", "message"),
    [
        ({"strpe": STRIPE}, "rails.strpe is not known"),
        ({"stripe": "sk_test_hunter2"}, "rails.stripe must be a section"),
        (STRIPE, "rails.secret_key must be a section"),
        ({"stripe": STRIPE, "Stripe": STRIPE}, "rails.Stripe and rails.stripe are the same"),
        ({"stripe": {"base_url": NOWHERE}}, "rails.stripe: .*`secret_key`"),
        ({"stripe": STRIPE | {"secret": "hunter2"}}, "rails.stripe: .*`secret`"),
        ({"stripe": STRIPE | {"secret_key": "pk_test_hunter2"}}, "rails.stripe: secret_key must begin with sk_live_"),
        ({"stripe": STRIPE | {"secret_key": "sk_test_hunter2\n"}}, "rails.stripe: secret_key has a space, a line"),
        ({"stripe": STRIPE | {"webhook_secret": ["hunter2"]}}, "rails.stripe: .*`webhook_secret`"),
        ({"stripe": STRIPE | {"base_url": "ann:hunter2@127.0.0.1"}}, "rails.stripe: base_url must begin with"),
        ({"stripe": STRIPE | {"fee_bps": "2.9%"}}, "rails.stripe: .*`fee_bps`"),
        ({"stripe": STRIPE | {"fee_fixed": "0,30"}}, "rails.stripe.fee_fixed: '0,30' is ambiguous"),
        ({"routable": {"api_token": "hunter2", "base_url": NOWHERE}}, "rails.routable: .*`company_id`"),
        ({"stripe": STRIPE | {"min_amount": 9, "max_amount": 5}}, "stripe.min_amount"),
        ({"stripe": STRIPE | {"max_amount": "0.50"}}, "stripe.min_amount"),
        ({"x402": X402}, "x402.*public_url"),
    ],
)
def test_an_error_in_a_rail_names_the_key_and_shows_no_secret(tmp_path, rails, message):
    with pytest.raises(InvalidRequest, match=message) as refusal:
        Ledger(tmp_path / "ledger.db", config={"rails": rails}, background=False).close()
    assert "hunter2" not in str(refusal.value.as_dict())
    assert not list(tmp_path.iterdir())
