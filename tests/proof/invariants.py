"""What must hold in every state, worked out from the rows in plain Python, and then once more by the audit."""

from collections import Counter

from tests.proof.sandbox import at_once
from tillbook.upkeep.audit import audit


def journal_of(database):
    return set(database.read("select * from entries"))


def totals(rows):
    """By the first column. What adds up to zero is left out."""
    sums = Counter()
    for key, amount in rows:
        assert type(amount) is int, f"{key} has an amount that is no integer"
        sums[key] += amount
    return {key: amount for key, amount in sums.items() if amount}


def check_invariants(database):
    def added(sql):
        return totals(database.read(sql))

    last = {}
    for account, sequence, amount, balance in database.read(
        "select account, sequence, amount, balance_after from entries order by account, sequence"
    ):
        sequence_before, balance_before = last.get(account, (0, 0))
        assert (sequence, balance) == (sequence_before + 1, balance_before + amount), "the journal has a gap"
        last[account] = sequence, balance

    balances = added("select id, balance from accounts")
    assert balances == added("select account, amount from entries"), "a balance is not the sum of its entries"
    credit = added("select account, remaining from grants union all select id, -debt - recovery_debt from accounts")
    assert balances == credit, "a balance is not its grants less its debts"
    held = added("select account, amount from holds where state = 'open'")
    assert added("select id, held from accounts") == held, "what is held is not the sum of the open holds"

    assert all(0 <= back <= billed for back, billed in database.read("select refunded, amount from charges"))
    revenue = added("select charge_id, -amount from entries where house = 'revenue'")
    assert added("select id, amount - refunded from charges") == revenue, "a call's entries are not what it was billed"
    credits = added("select payment_id, 1 from entries where kind = 'grant' and payment_id is not null")
    assert set(credits.values()) <= {1}, "a payment was credited twice"

    assert (problems := at_once(audit(database)).problems) == [], problems
