"""What the tests of earnings share."""

from tillbook import Usage

LLAMA, BIG = "local/llama", "local/big"
MILLION_TOKENS = Usage(input_tokens=1_000_000)
"""They cost $1 on the one model, and $50 on the other."""

MODELS = {LLAMA: {"input_mtok": "1", "output_mtok": "1"}, BIG: {"input_mtok": "50", "output_mtok": "50"}}


def list_app(ledger, owner="ann", id="app", **terms):
    """Unless told otherwise it doubles the price, so its owner earns 35% of a charge."""
    ledger.create_account(owner)
    return ledger.set_listing(id, owner=owner, **{"markup_bps": 10_000} | terms)


def earned(ledger, owner="ann"):
    earnings = ledger.earnings(owner)
    return earnings.available + earnings.maturing + earnings.paid_out
