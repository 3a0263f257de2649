"""Paying creators. A payout takes its earnings at once, and gives them back only if it is canceled."""

from tillbook.core.earnings.records import ACCRUALS, MATURE_EARNINGS_AT
from tillbook.core.earnings.rules.earnings import add_accrual
from tillbook.core.journal.records import House, cash
from tillbook.core.outbox.rules import announce
from tillbook.creators.records import PAYOUTS, Payout
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.amounts import format_usd


def available_earnings(account: LoadedAccount) -> int:
    """Return the owner's mature earnings, less every payout."""
    owner, now = account.id, account.context.sure_until
    stored = sum(mature.amount for mature in account.found(MATURE_EARNINGS_AT, now))
    return stored + sum(a.amount for a in account.loaded(ACCRUALS) if a.owner == owner and a.matures_at <= now)


def named(payout: Payout) -> str:
    return f"The payout of {format_usd(payout.amount)} to {payout.account!r}"


def announce_change(account: LoadedAccount, payout: Payout, remark: str | None = None) -> None:
    message = " ".join(filter(None, (f"{named(payout)} is {payout.state}.", remark, payout.failure)))
    figures = {"payout": payout.id, "amount": payout.amount, "state": payout.state}
    announce(account, "payout.changed", message, once=account.context.new_id(""), **figures)


def store_payout(account: LoadedAccount, payout: Payout) -> Payout:
    """Store a payout, and take or free its earnings to agree with its state."""
    before = account[PAYOUTS].get(payout.id)
    assert payout.amount > 0
    assert payout.account == account.id, "only the owner's lock guards their earnings"
    if change := (before.taken if before else 0) - payout.taken:
        house = House.EARNINGS if payout.method == "credit" else cash(payout.method)
        add_accrual(account, payout.account, "payout", change, house, payout.id)
    return account.put(payout)
