"""Format 1 kept neither a charge's markups nor the refunds above its amount. The migration works both out."""

from importlib.resources import files

from tests.support import MINI, is_postgres, run_sql
from tillbook import Usage, usd


def migrate_again(url, forget):
    """Put the new columns back to how the migration finds them, and run its updates."""
    run_sql(url, forget)
    folder = files("tillbook.store.migrations") / ("postgres" if is_postgres(url) else "sqlite")
    for statement in (folder / "0002_corrections.sql").read_text("utf-8").split(";\n"):
        if "\nupdate " in f"\n{statement}":
            run_sql(url, statement)


def test_a_charge_that_was_corrected_below_its_refunds_gets_them_back(funded, url):
    charge, other = (funded.record("acme", amount=usd(10)) for _ in range(2))
    for call in (charge, other):
        funded.refund(call.id, usd(4), reason="slow")
    funded.correct(charge.id, amount=usd(1), reason="typo")
    migrate_again(url, "update charges set refund_surplus = null")
    assert (funded.audit().problems, funded.get_charge(other.id).refund_surplus) == ([], None)
    assert funded.correct(charge.id, amount=usd(10), reason="no typo").refunded == usd(4)


def test_a_charge_gets_its_holds_markups_or_else_its_accounts(funded, url):
    funded.set_markup("acme", 1000, model="openai/gpt-4o")
    hold = funded.reserve("acme", model=MINI, input_tokens=10, max_output_tokens=10)
    held = funded.settle(hold.id, usage=Usage(input_tokens=10))
    recorded = funded.record("acme", model=MINI, usage=Usage(input_tokens=10))
    funded.set_markup("acme", 2000, model="openai/gpt-4o")
    migrate_again(url, "update charges set markups = null")
    terms = {"model": "openai/gpt-4o", "usage": Usage(input_tokens=10), "reason": "wrong model"}
    assert [funded.correct(call.id, **terms).markup_bps for call in (held, recorded)] == [1000, 2000]
