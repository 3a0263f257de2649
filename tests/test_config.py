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
