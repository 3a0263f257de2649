"""Paying creators. A payout takes its earnings at once, and gives them back only if it is canceled."""

from msgspec.structs import replace

from tillbook.core.accounts.records import Account
from tillbook.core.earnings.rules import earned_credit
from tillbook.core.earnings.rules.earnings import add_accrual
from tillbook.core.journal.records import House, cash
from tillbook.core.outbox.rules import announce
from tillbook.creators.commands import CancelPayout, PayOut, SetPayee
from tillbook.creators.records import ACCRUALS, MANUAL_PAYOUT, MATURE_EARNINGS_AT, PAYOUTS, Payout
from tillbook.db.records import UNNAMED
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import AccountPaused, IdempotencyConflict, InvalidRequest, NotFound
from tillbook.money.amounts import cents, format_usd
from tillbook.payments.rules import errands, references
from tillbook.payments.sending_commands import Finding, check_has_landed


def set_payee(account: LoadedAccount, command: SetPayee) -> Account:
    account.state.payee = account.state.payee or command.payee
    return account.state.as_account()


def pay_out(account: LoadedAccount, command: PayOut) -> Payout:
    state, method = account.state, command.method
    keyed = references.keyed_payout_id(state, command)
    if rebuilt := account[PAYOUTS].get(keyed):  # The key has no receipt, so a restore has lost it.
        if method != rebuilt.method or command.amount not in (None, rebuilt.amount):
            raise IdempotencyConflict(f"The key {command.idempotency_key!r} was used for another payout.")
        return replace(rebuilt, replayed=True)
    for earlier in account.found(MANUAL_PAYOUT, command.reference) if command.reference else ():
        if method == earlier.method == "manual" and earlier.reference == command.reference:
            if command.amount not in (None, earlier.amount):
                raise IdempotencyConflict(f"The transfer {command.reference!r} was recorded with another amount.")
            return replace(earlier, replayed=True)
    if method != "credit" and state.paused:
        raise AccountPaused(f"Account {state.id!r} is paused; resume it to allow payouts.")
    if method != "credit" and state.recovery_debt:
        owed = format_usd(state.recovery_debt)
        raise InvalidRequest(f"Account {state.id!r} owes {owed} for a reversed payment; pay out into credit first.")
    if method == "routable" and state.payee is None:
        raise InvalidRequest(f"Account {state.id!r} is not known to Routable; onboard it first.")

    payout = Payout(
        id=keyed or account.context.new_id("pay"),
        account=state.id,
        method=method,
        amount=_amount(account, command),
        state="pending" if method == "routable" else "paid",
        payee=state.payee if method == "routable" else None,
        reference=command.reference,
        actor=command.actor or UNNAMED,
        created_at=account.context.now,
    )
    if method == "routable":
        errands.start(account, method, payout.id)
    elif method == "credit":
        earned_credit.grant(account, payout.amount, payout.actor, command.idempotency_key)
    return restate(account, payout)


def cancel_payout(account: LoadedAccount, command: CancelPayout) -> Payout:
    payout = account[PAYOUTS].get(command.id)
    if payout is None:
        raise NotFound(f"There is no payout {command.id!r}.")
    if payout.method == "credit":
        raise InvalidRequest("A payout into credit cannot be canceled.")
    if payout.state == "canceled":
        return replace(payout, replayed=True)
    canceled = replace(payout, state="canceled", failure=command.reason)
    if payout.method == "routable":
        _check_is_unsent(payout, command.finding)
        announce_change(account, canceled, f"{command.actor or UNNAMED} canceled it before it was sent.")
    return restate(account, canceled)


def available(account: LoadedAccount) -> int:
    """The owner's mature earnings, less every payout."""
    owner, now = account.id, account.context.sure_until
    stored = sum(mature.amount for mature in account.found(MATURE_EARNINGS_AT, now))
    return stored + sum(a.amount for a in account.loaded(ACCRUALS) if a.owner == owner and a.matures_at <= now)


def named(payout: Payout) -> str:
    return f"The payout of {format_usd(payout.amount)} to {payout.account!r}"


def announce_change(account: LoadedAccount, payout: Payout, remark: str | None = None) -> None:
    message = " ".join(filter(None, (f"{named(payout)} is {payout.state}.", remark, payout.failure)))
    figures = {"payout": payout.id, "amount": payout.amount, "state": payout.state}
    announce(account, "payout.changed", message, once=account.context.new_id(""), **figures)


def restate(account: LoadedAccount, payout: Payout) -> Payout:
    before = account[PAYOUTS].get(payout.id)
    if change := (before.taken if before else 0) - payout.taken:
        house = House.EARNINGS if payout.method == "credit" else cash(payout.method)
        add_accrual(account, payout.account, "payout", change, house, payout.id)
    return account.put(payout)


def _check_is_unsent(payout: Payout, finding: Finding | None) -> None:
    if payout.reference or payout.state != "pending":
        raise InvalidRequest("Cancel this payout at Routable; its earnings are freed once Routable says so.")
    if payout.sent_at:
        if finding is None or finding.has_it is not False:
            way_out = f'If you know that it did not, resolve the row {errands.row_id(payout.id)} as "not_made".'
            cause = f" {finding.cause}" if finding else ""
            raise InvalidRequest(
                f"This payout may have reached Routable, which cannot say whether it did.{cause} {way_out}"
            )
        check_has_landed("Routable", payout.sent_at, finding)


def _amount(account: LoadedAccount, command: PayOut) -> int:
    owner, mature = account.id, available(account)
    unit = 1 if command.method == "credit" else cents(1)
    amount = command.amount or mature // unit * unit
    if amount % unit:
        raise InvalidRequest(f"{format_usd(amount)} is not a whole number of cents.", field="amount")
    if not max(unit, command.min_amount) <= amount <= mature:
        raise InvalidRequest(
            f"Account {owner!r} has {format_usd(mature)} of mature earnings, "
            f"and a payout is at least {format_usd(max(unit, command.min_amount))}.",
            field="amount",
        )
    return amount
