"""A few days of a business, with every kind of entry. The tests work its figures out by hand."""

import os

from tests.creators.owners import LLAMA, MILLION_TOKENS, MODELS, list_app
from tests.payments.reporting import buy, reporting
from tillbook import usd

CONFIG = {
    "pricing": {"overrun": "absorb", "earnings_mature_days": 0, "models": MODELS},
    "reconcile": {"local": {"accounts": {"key_of_eve": "eve"}}},
}


def run_business(ledger, url, clock, folder):
    """It pauses after each step, and the caller may move the clock then, by up to 11 hours."""
    for account in ("acme", "bob", "cy", "eve"):
        ledger.create_account(account)
    with reporting(url, clock) as rail:
        rail.pay(rail.open(usd(100), fee_fixed=usd(3)), "pi_acme")
        ledger.grant("acme", usd(5), reason="welcome", expires_at=clock.after(hours=12))
        yield
        ledger.charge("acme", amount=usd(2), cost=usd(1))
        yield
        clock.advance(hours=12)
        list_app(ledger)
        ledger.charge("acme", cost=usd(10), app="app")  # For $20, of which ann earns $7.
        yield
        ledger.settle(ledger.reserve("acme", amount=usd(1)).id, amount=usd(4), cost=usd(3))
        ledger.record("acme", model=LLAMA, usage=MILLION_TOKENS, byok=True)
        disliked = ledger.charge("acme", amount=usd(6), cost=usd(2))
        yield
        ledger.refund(disliked.id, usd("1.50"), reason="outage")
        ledger.pay_out("ann", usd(2), method="manual", reference="wire 1")
        ledger.pay_out("ann", usd(1), method="credit")
        yield
        rail.refund("pi_acme", 1030)  # A tenth of the credit and of the fee.
        ledger.adjust("acme", usd(1), reason="goodwill", actor="ops")
        yield
        buy(ledger, "pi_bob", 8, "bob")
        ledger.charge("bob", amount=usd(8), cost=usd(4))
        rail.dispute("pi_bob")
        yield
        rail.dispute("pi_bob", "won")
        rail.dispute("pi_bob", id="dp_again")
        ledger.record("cy", amount=usd("2.50"), cost=0)
        yield
    buy(ledger, "pi_cy", 1, "cy")
    (folder / "opening.csv").write_text("account,balance\ndee,50\n")
    ledger.import_balances(folder / "opening.csv", dry_run=False)
    ledger.set_allowance("eve", usd(9), rollover_cap=usd(4))
    day = ledger.record("eve", model=LLAMA, usage=MILLION_TOKENS).occurred_at.date()
    yield
    clock.advance(days=3)
    # The provider bills $0.75 more than we had, and $0.50 of that is eve's usage.
    (report := folder / "totals.csv").write_text(
        f"day,model,key,input_tokens,cost\n{day},llama,key_of_eve,1500000,1.75\n"
    )
    os.utime(report, (clock().timestamp(),) * 2)
    ledger.reconcile("local", file=report)
    yield
