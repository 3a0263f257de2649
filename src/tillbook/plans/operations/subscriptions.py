"""Subscribing, renewing, changing and canceling."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict, replace

from tillbook.core.accounts.catching_up import current_account
from tillbook.core.credit.needs import of_subscription
from tillbook.core.credit.rules.plan_credit import subscription_of
from tillbook.core.credit.rules.purchases import CENT, conflict, is_credited, of_payment
from tillbook.core.credit.rules.sources import find_payment
from tillbook.db.records import UNNAMED
from tillbook.engine import NO_ARGUMENT, READERS, Command, LoadedAccount, Needs, Read, Result, Services, Spec
from tillbook.errors import Forbidden, InvalidRequest
from tillbook.fields import Name, Url
from tillbook.payments.jobs.crediting import crediting_by_hand
from tillbook.payments.records.payments import MANUAL, Payment
from tillbook.plans.queries import PlanQueries
from tillbook.plans.records.subscriptions import Quote, Subscription
from tillbook.plans.rules import changes, timeline
from tillbook.plans.rules.payments import prepaid, receive
from tillbook.plans.rules.quotes import check_customer_may_change, chosen_terms, standing_quote

Seats = Annotated[int, Meta(ge=1, le=100_000, description="a whole number from 1 to 100,000")]


def subscription_spec(route: str, *positional: str) -> Spec:
    """Return the spec of a command that may grant a plan's credit, or take some back."""
    return Spec(route, positional=("account", *positional), is_slow=True, adds_credit=True, claws_back=True)


class SubscriptionCommand(Command[Result], kw_only=True):
    def needs(self, account: LoadedAccount) -> Needs:
        return of_subscription(account)


class Paying(SubscriptionCommand[Subscription], kw_only=True):
    """A command that may bring money which was taken elsewhere. A `payment_id` counts once."""

    payment_id: Name | None = None

    def needs(self, account: LoadedAccount) -> Needs:
        yield from super().needs(account)
        yield from of_payment(account.id, self.payment_id) if self.payment_id else ()

    def replay(self, account: LoadedAccount, plan: str | None = None) -> Subscription | None:
        if not (self.payment_id and is_credited(account, self.payment_id)):
            return None
        if not ((payment := find_payment(account, self.payment_id)) and payment.plan and plan in (None, payment.plan)):
            raise conflict(self.payment_id)
        return replace(timeline.view(account), replayed=True)

    def receive(self, account: LoadedAccount, plan: str, amount: int) -> Payment | None:
        if not self.payment_id:
            return None
        if not amount:
            advice = "Leave it out or, if it pays for the next period, give it to `renew`."
            raise InvalidRequest(f"Nothing is due now, so no payment was booked. {advice}", field="payment_id")
        return receive(account, self.payment_id, MANUAL, plan, amount, actor=self.actor or UNNAMED)

    async def perform(self, services: Services) -> Subscription:
        if not self.payment_id:
            return await self.submit(services)
        async with crediting_by_hand(services, self.payment_id, MANUAL, None):
            return await self.submit(services)


class ChangePlan(Paying, kw_only=True, tag="change_plan"):
    """Change the plan or the seats. An upgrade applies once it is paid, and a downgrade at the period's end."""

    plan: Name
    seats: Seats | None = None
    rail: Name | None = None
    """The rail that is to collect the payments. A subscription that a rail collects already stays with it."""
    return_url: Url | None = None
    """The page to which the customer comes back from the rail's checkout."""
    by_customer: bool = False
    """The customer made the choice, so both plans must be `self_serve`, and there can be no `payment_id`."""
    shown: Annotated[Quote | None, NO_ARGUMENT] = None
    """The quote that a page showed."""

    spec = subscription_spec("PUT /v1/accounts/{account}/subscription", "plan")

    def __post_init__(self) -> None:
        if self.by_customer and self.payment_id:
            raise Forbidden("A customer cannot say that a payment was made.")

    def apply(self, account: LoadedAccount) -> Subscription:
        """Make the change if nothing more is due. Otherwise keep its quote, whose price stands until it expires."""
        if earlier := self.replay(account, self.plan):
            return earlier
        terms, before = (
            chosen_terms(account, self.plan, self.seats, by_customer=self.by_customer),
            subscription_of(account),
        )
        if (
            before
            and before.is_in_force
            and terms == before.terms
            and (before.state == "active" or not self.payment_id)
        ):
            self.receive(account, terms.plan, 0)
            changes.take_back(account)
            return timeline.view(account)
        offer = standing_quote(account, terms, self.shown, may_try=not self.payment_id)
        if offer.amount_due and not self.payment_id:
            changes.await_payment(account, offer)
        else:
            timeline.current(account, terms)
            changes.carry_out(account, offer, self.receive(account, terms.plan, offer.amount_due))
        return timeline.view(account)


class Subscribe(ChangePlan, kw_only=True, tag="subscribe"):
    """Put an account on a plan. A paid plan starts with its trial, if the account has had none, or once it is paid."""

    spec = subscription_spec("POST /v1/accounts/{account}/subscription", "plan")

    def apply(self, account: LoadedAccount) -> Subscription:
        """Answer with the new subscription, also while the account still has its former plan."""
        result, waiting = super().apply(account), timeline.current(account).quote
        if result.replayed or waiting is None or waiting.kind == "upgrade":
            return result
        unset = dict.fromkeys(("period_start", "period_end", "next_plan", "next_seats", "grace_until"))
        return replace(result, **asdict(waiting.terms), **unset, state="pending", is_canceled=False)


class QuotePlan(SubscriptionCommand[Quote], kw_only=True, tag="quote_plan"):
    """Say what a change of plan or seats would cost now, and when it would apply. Nothing changes."""

    plan: Name
    seats: Seats | None = None
    by_customer: bool = False

    spec = Spec(
        "POST /v1/accounts/{account}/subscription/quotes", positional=("account", "plan"), is_safe_to_repeat=True
    )

    def apply(self, account: LoadedAccount) -> Quote:
        terms = chosen_terms(account, self.plan, self.seats, by_customer=self.by_customer)
        return standing_quote(account, terms)

    def receipt_target(self, result: Quote) -> None:
        """Leave the idempotency key unused, as nothing is stored."""


class Renew(Paying, kw_only=True, tag="renew"):
    """Record the payment for a period that is past due or, if none is, for the next period."""

    payment_id: Name

    spec = subscription_spec("POST /v1/accounts/{account}/subscription/renewals")

    def apply(self, account: LoadedAccount) -> Subscription:
        """Book the payment. An early one is held as prepaid until its period begins, and fixes that period's terms."""
        if earlier := self.replay(account):
            return earlier
        before = changes.in_force(account)
        if before.state == "past_due":
            due = before.due_after(prepaid(account))
            timeline.pay_period(account, before.period, self.receive(account, before.plan, max(CENT, due)))
            return timeline.view(account)
        terms = before.terms_after(account.context.plans, before.period_end)
        if not terms.price:
            advice = "If this payment is for another plan, give it to `subscribe`."
            raise InvalidRequest(f"The next period is on the free plan {terms.plan!r}. {advice}", field="payment_id")
        self.receive(account, terms.plan, terms.total_price)
        timeline.update(account, next_terms=terms, renewed_on=terms, is_canceled=False)
        return timeline.view(account)


class CancelSubscription(SubscriptionCommand[Subscription], kw_only=True, tag="cancel_subscription"):
    """End a subscription at the end of its period, or now. The account then falls to the default plan."""

    now: bool = False
    by_customer: bool = False
    """The customer asked, so the plan must be `self_serve`, and it runs to the end of its period."""

    spec = subscription_spec("POST /v1/accounts/{account}/subscription/cancel")

    def __post_init__(self) -> None:
        if self.by_customer and self.now:
            raise Forbidden("A customer can cancel only from the end of the period.")

    def apply(self, account: LoadedAccount) -> Subscription:
        if self.by_customer:
            check_customer_may_change(account)
        changes.cancel(account, at_once=self.now)
        return timeline.view(account)


class ResumeSubscription(SubscriptionCommand[Subscription], kw_only=True, tag="resume_subscription"):
    """Take back a cancellation, a downgrade, or a change that has not been paid."""

    by_customer: bool = False
    """The customer asked, so the plan must be `self_serve`."""

    spec = subscription_spec("POST /v1/accounts/{account}/subscription/resume")

    def apply(self, account: LoadedAccount) -> Subscription:
        if self.by_customer:
            check_customer_may_change(account)
        changes.take_back(account)
        return timeline.view(account)


class GetSubscription(Read[Subscription], kw_only=True, tag="subscription"):
    """Return the subscription that an account has now."""

    account: Name

    spec = Spec("GET /v1/accounts/{account}/subscription", roles=READERS, positional=("account",))

    async def perform(self, services: Services) -> Subscription:
        await current_account(services, self.account)
        return await PlanQueries(services.database).subscription(self.account)
