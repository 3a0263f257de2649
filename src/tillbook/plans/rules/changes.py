"""Changes that a subscriber or an operator asks for."""

from msgspec.structs import asdict, replace

from tillbook.core.credit.rules.plan_credit import subscription_of
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest
from tillbook.payments.records.payments import Payment
from tillbook.plans.records.subscriptions import SUBSCRIPTIONS, Period, Quote, StoredSubscription
from tillbook.plans.rules import timeline
from tillbook.plans.rules.calendar import add_months
from tillbook.plans.rules.timeline import current, tell, update


def in_force(account: LoadedAccount) -> StoredSubscription:
    subscription = subscription_of(account)
    if subscription is None:
        raise SUBSCRIPTIONS.missing(account.id)
    if not subscription.is_in_force:
        raise InvalidRequest(f"The subscription of {account.id!r} is {subscription.state}. Subscribe to a plan.")
    return subscription


def carry_out(account: LoadedAccount, quote: Quote, payment: Payment | None) -> None:
    """Make a change whose amount due has been paid."""
    before, terms, now = current(account, quote.terms), quote.terms, account.moment
    update(account, quote=None, url=None)
    if quote.kind == "downgrade":
        update(account, next_terms=terms, is_canceled=False)
        tell(account, "subscription.changed", f"will change to the plan {terms} at the end of its period")
    elif quote.kind == "upgrade":
        credit_from = quote.quoted_at if quote.amount_due else before.period_end
        timeline.pay_upgrade(account, before.period, terms, credit_from, quote.amount_due, payment)
    elif quote.kind == "trial":
        timeline.start_trial(account, terms, now + account.context.plans[terms.plan].trial)
    elif terms.price:
        timeline.pay_period(account, Period(terms, now, add_months(now, terms.months)), payment)
    else:
        timeline.start_free(account, terms)


def await_payment(account: LoadedAccount, quote: Quote) -> None:
    """Keep a quote until it is paid. An account that has no plan meanwhile is pending."""
    if not current(account, quote.terms).is_in_force:
        update(account, **asdict(quote.terms), state="pending")
    collection = current(account).collection
    update(account, quote=quote, url=None, collection=collection and replace(collection, request=None))


def take_back(account: LoadedAccount) -> None:
    """Undo a cancellation, a downgrade and a change that is not paid yet."""
    before = in_force(account)
    timeline.withdraw_quote(account)
    if before.is_canceled or (before.next_terms and before.next_terms != before.terms):
        update(account, is_canceled=False, next_terms=None)
        tell(account, "subscription.changed", f"stays on the plan {before.terms}")


def cancel(account: LoadedAccount, *, at_once: bool) -> None:
    """End a subscription when its period does. One that is past due has no paid time left, and ends at once."""
    waiting = subscription_of(account)
    default = account.context.plans.default
    is_on_default = waiting is not None and default is not None and waiting.plan == default.id and not waiting.price
    if waiting and waiting.quote:
        timeline.withdraw_quote(account)
        if is_on_default or not waiting.is_in_force:
            return
    subscription = in_force(account)
    if is_on_default:
        raise InvalidRequest(f"Account {account.id!r} is on the default plan, which cannot be canceled.")
    if at_once or subscription.state == "past_due":
        timeline.end(account, "it was canceled")
    elif not subscription.is_canceled:
        update(account, is_canceled=True)
        tell(account, "subscription.changed", f"has canceled the plan {subscription.terms} from the end of its period")
