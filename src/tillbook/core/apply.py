"""Running one command against its account's book."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tillbook.access.operations import keys
from tillbook.alerts import operations as outbox
from tillbook.core import admin_commands, notices
from tillbook.core.accounts import operations as accounts
from tillbook.core.accounts import rules as currency
from tillbook.core.accounts.records import ACCOUNTS
from tillbook.core.budgets import operations as budgets
from tillbook.core.budgets.rules.limits import announce_refusal
from tillbook.core.budgets.rules.tallies import announce_thresholds
from tillbook.core.calls.operations import admission, charges
from tillbook.core.calls.rules import corrections, holds, settling, unpriced
from tillbook.core.credit.operations import grants
from tillbook.core.credit.rules import allowances
from tillbook.core.credit.rules.lapse import lapse
from tillbook.core.due import catch_up
from tillbook.core.earnings.rules import earned_credit, earnings
from tillbook.core.earnings.rules import payees as listings
from tillbook.core.idempotency import remember, replay
from tillbook.core.outbox.rules import announce_fall
from tillbook.creators import commands as earning_commands
from tillbook.creators.records import SETBACKS
from tillbook.engine import commands
from tillbook.engine.commands import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import BudgetExceeded, TillbookError
from tillbook.leases import commands as lease_commands
from tillbook.leases import operations as leases
from tillbook.payments import commands as payment_commands
from tillbook.payments import sending_commands
from tillbook.payments.needs import sends_cash
from tillbook.payments.operations import facts as observations
from tillbook.payments.operations import sending
from tillbook.payments.restores import commands as restores
from tillbook.payments.rules import payments, payouts, refills, top_ups
from tillbook.prices.operations import repricing
from tillbook.reconcile import commands as bill_commands
from tillbook.reconcile.operations import calls as reconciling
from tillbook.reconcile.operations import totals as variances
from tillbook.reviews import operations as resolutions

RULES: dict[type[Command[Any]], Callable[[LoadedAccount, Any], Any]] = {
    commands.CreateAccount: accounts.create_account,
    commands.SetCreditLimit: accounts.set_credit_limit,
    commands.SetLowBalance: accounts.set_low_balance,
    commands.Pause: accounts.pause,
    commands.Resume: accounts.resume,
    commands.CatchUp: accounts.show,
    commands.GrantCredit: grants.grant,
    commands.Adjust: grants.adjust,
    commands.SetAllowance: allowances.set_allowance,
    commands.EndAllowance: allowances.end_allowance,
    commands.Reserve: admission.reserve,
    commands.Heartbeat: holds.heartbeat,
    commands.Settle: settling.settle,
    commands.Release: holds.release,
    lease_commands.OpenLease: leases.open_lease,
    lease_commands.DrawOnLease: leases.draw,
    lease_commands.HoldFromLease: leases.hold_from_lease,
    commands.ChargeNow: charges.charge,
    commands.RecordUsage: charges.record,
    commands.Refund: corrections.refund,
    commands.Correct: corrections.correct,
    commands.ResolveReview: resolutions.resolve_review,
    bill_commands.MendReview: resolutions.mend_review,
    bill_commands.NoteMarkAgain: unpriced.flag_mark_again,
    bill_commands.SetMarkup: accounts.set_markup,
    bill_commands.OpenBalance: grants.open_balance,
    bill_commands.ReconcileCall: reconciling.reconcile_call,
    bill_commands.ReconcileTotal: variances.reconcile_total,
    bill_commands.RepriceCall: repricing.reprice_call,
    bill_commands.ProposePrice: notices.propose_price,
    bill_commands.NoteRefusedField: notices.note_refused_field,
    bill_commands.NoteProviderTrouble: notices.note_provider_trouble,
    bill_commands.Alert: notices.alert,
    admin_commands.SetBudget: budgets.set_budget,
    admin_commands.DraftBudget: budgets.draft_budget,
    admin_commands.DeleteBudget: budgets.delete_budget,
    admin_commands.CreateKey: keys.create_key,
    admin_commands.CreateToken: keys.create_token,
    admin_commands.RevokeKey: keys.revoke_key,
    admin_commands.BookStoredSettle: outbox.book_stored_settle,
    admin_commands.GiveUp: outbox.give_up,
    admin_commands.RetryMessage: outbox.retry_message,
    admin_commands.ResolveMessage: outbox.resolve_message,
    payment_commands.OpenTopUp: top_ups.open_top_up,
    payment_commands.SaveCard: top_ups.save_card,
    payment_commands.Observe: observations.observe,
    payment_commands.RecordPayment: payments.record_payment,
    payment_commands.RefundPayment: payments.refund_payment,
    payment_commands.SetAutoRefill: refills.set_auto_refill,
    payment_commands.EndAutoRefill: refills.end_auto_refill,
    payment_commands.StartRefill: refills.start_refill,
    payment_commands.ForgetCard: refills.forget_card,
    payment_commands.SetCurrency: currency.set_currency,
    earning_commands.SetListing: listings.set_listing,
    earning_commands.EndListing: listings.end_listing,
    earning_commands.Accrue: earnings.accrue_repaid,
    earning_commands.SetPayee: payouts.set_payee,
    earning_commands.PayOut: payouts.pay_out,
    earning_commands.CancelPayout: payouts.cancel_payout,
    sending_commands.SendPayout: sending.send_payout,
    sending_commands.SendRefund: sending.send_refund,
    restores.NoteRestore: restores.note_restore,
    restores.WithdrawRefill: restores.withdraw_refill,
}


def apply(account: LoadedAccount, command: Command[Any]) -> Any:
    """The command's result or its error. One that raised has moved nothing in the book."""
    try:
        if not account.exists and not isinstance(command, commands.CreateAccount | bill_commands.OpenBalance):
            raise ACCOUNTS.missing(command.account)
        if account.is_due:
            account.all_or_nothing(_watched, catch_up)
        if account[SETBACKS].records and earned_credit.unbooked_setbacks(account):
            account.all_or_nothing(_watched, earned_credit.book_setbacks)
        return account.all_or_nothing(_watched, _run_once, command)
    except BudgetExceeded as refusal:
        if isinstance(command, commands.NewCall):  # A call that is under way may count in an earlier window.
            announce_refusal(account, refusal)
        return refusal
    except Exception as error:
        return error


def _watched(account: LoadedAccount, rule: Callable[..., Any], *arguments: object) -> Any:
    """Run a rule, and act on the lines that it crossed."""
    balance = account.state.balance
    result = rule(account, *arguments)
    if account.state.balance < balance:
        announce_fall(account, balance)
    if account.risen:
        announce_thresholds(account)
    if account.state.auto_refill and account.context.has_locks:
        refills.watch_credit(account, account.state.auto_refill)
    return result


def _run_once(account: LoadedAccount, command: Command[Any]) -> Any:
    if command.idempotency_key and (earlier := replay(account, command)):
        return earlier
    if sends_cash(command):
        earned_credit.refuse_cash_until_booked(account)
    result = RULES[type(command)](account, command)
    if account.state.waiting and account.context.has_locks:
        lapse(account)
    if command.idempotency_key and not isinstance(result, TillbookError):
        remember(account, command, result)
    if isinstance(command, commands.Settle) and command.with_available and account.context.has_locks:
        return result if isinstance(result, TillbookError) else replace(result, available=account.state.available)
    return result
