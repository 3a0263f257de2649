"""Setting, retiring and reading plans."""

from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from tillbook.access.operations.keys import ModelNames, resolved
from tillbook.core.accounts.operations import CreditLimit, CreditValue, check_credit_name
from tillbook.core.budgets.rules.from_plans import checked_budgets
from tillbook.core.credit.rules.purchases import CENT
from tillbook.core.rate_limits.records import Rate
from tillbook.db.records import SERVICE
from tillbook.engine import NO_ARGUMENT, READERS, Command, LoadedAccount, Page, Read, Services, Spec
from tillbook.errors import InvalidRequest, TooLarge
from tillbook.fields import Amount, Name
from tillbook.money.amounts import format_usd
from tillbook.plans.records.plans import Plan, PlanBudget
from tillbook.plans.rules.revisions import latest, revise
from tillbook.pricing.terms import MarkupBps

MAX_PLANS = 1000

Interval = Annotated[Literal["month", "year"], Meta(description='"month" or "year"')]
TrialDays = Annotated[int, Meta(ge=0, le=90, description="whole days, from 0 to 90")]
GraceDays = Annotated[int, Meta(ge=0, le=28, description="whole days, from 0 to 28")]
Budgets = Annotated[tuple[PlanBudget, ...], Meta(max_length=20, description="a list of at most 20 budgets")]

_VERSIONED = ("price", "credit", "interval", "per_seat")


class PlanCommand(Command[Plan], kw_only=True):
    account: Annotated[Name, NO_ARGUMENT] = SERVICE
    id: Name


class SetPlan(PlanCommand, kw_only=True, tag="set_plan"):
    """Create or replace a plan. Its limits reach subscribers at once, and they keep their price and credit."""

    price: Amount
    credit: Amount
    name: Name | None = None
    interval: Interval = "month"
    rollover_cap: Amount = 0
    per_seat: bool = False
    trial_days: TrialDays = 0
    grace_days: GraceDays = 7
    default: bool = False
    self_serve: bool = False
    credit_name: Name | None = None
    credit_value: CreditValue | None = None
    """The worth of one credit. Subscribers who have chosen no currency then read their amounts in credits."""
    models: ModelNames | None = None
    markup_bps: MarkupBps | None = None
    credit_limit: CreditLimit = 0
    budgets: Budgets = ()
    requests_per_minute: Rate | None = None
    tokens_per_minute: Rate | None = None
    concurrent: Rate | None = None
    replaces: Annotated[int | None, NO_ARGUMENT] = None
    """The number of the revision that a form showed, or 0 if the plan is meant to be new."""

    spec = Spec("PUT /v1/plans/{id}", positional=("id",), moves_money=False)

    def __post_init__(self) -> None:
        if self.price % CENT:
            raise InvalidRequest(f"price must be whole cents, and {format_usd(self.price)} is not.", field="price")
        if self.default and self.price:
            raise InvalidRequest("The default plan must be free, as accounts join it without paying.", field="default")
        if self.trial_days and not self.price:
            raise InvalidRequest("A free plan has no trial.", field="trial_days")
        if self.credit_name and not self.credit_value:
            raise InvalidRequest("credit_name needs a credit_value.", field="credit_value")
        check_credit_name(self.credit_name)

    @property
    def recalls_leases(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute or self.concurrent)

    def apply(self, account: LoadedAccount) -> Plan:
        plans = latest(account)
        before = plans.by_id.get(self.id)
        if self.replaces not in (None, plans.revision_of(self.id)):
            changed = "Someone has changed this plan meanwhile. Send the form again to replace their change."
            raise InvalidRequest(changed if self.replaces else f"There is a plan {self.id!r} already.", field="id")
        if before is None and len(plans.by_id) >= MAX_PLANS:
            raise TooLarge(f"A ledger has at most {MAX_PLANS:,} plans.")
        plan = self.planned(account, before)
        if plan.default and plans.default and plans.default.id != plan.id:
            revise(account, replace(plans.default, default=False), self.actor)
        return revise(account, plan, self.actor)

    def planned(self, account: LoadedAccount, before: Plan | None) -> Plan:
        given: dict[str, Any] = {name: getattr(self, name) for name in Plan.__struct_fields__ if hasattr(self, name)}
        given |= {"name": self.name or self.id, "models": resolved(account.context.prices.models, self.models)}
        given["budgets"] = checked_budgets(account.context.prices.models, self.budgets)
        plan = Plan(**given, version=1)
        if before:
            is_repriced = any(getattr(before, name) != given[name] for name in _VERSIONED)
            plan = replace(before, **given, version=before.version + is_repriced, retired=False)
        return plan


class RetirePlan(PlanCommand, kw_only=True, tag="retire_plan"):
    """Stop offering a plan. Its subscribers keep it, and setting it again offers it again."""

    spec = Spec("POST /v1/plans/{id}/retire", positional=("id",), is_safe_to_repeat=True, moves_money=False)

    def apply(self, account: LoadedAccount) -> Plan:
        plan = latest(account)[self.id]
        if plan.default:
            raise InvalidRequest(f"{self.id!r} is the default plan. Make another plan the default first.", field="id")
        return revise(account, replace(plan, retired=True), self.actor)


class GetPlan(Read[Plan], kw_only=True, tag="get_plan"):
    """Return a plan."""

    id: Name

    spec = Spec("GET /v1/plans/{id}", roles=READERS, positional=("id",))

    async def perform(self, services: Services) -> Plan:
        return (await services.queries.plans())[self.id]


class ListPlans(Read[Page[Plan]], kw_only=True, tag="plans"):
    """List all plans, retired ones too, from the cheapest to the dearest."""

    spec = Spec("GET /v1/plans", roles=READERS)

    async def perform(self, services: Services) -> Page[Plan]:
        plans = (await services.queries.plans()).by_id.values()
        return Page(sorted(plans, key=lambda plan: (plan.terms().yearly_price, plan.id)))
