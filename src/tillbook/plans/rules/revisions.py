"""Storing a change to a plan."""

from msgspec.structs import replace

from tillbook.core.calls.rules.former_terms import end_plans_terms
from tillbook.core.outbox.rules import announce
from tillbook.engine.loaded import LoadedAccount
from tillbook.plans.records.plans import PLAN_REVISIONS, Plan, PlanRevision, Plans


def latest(account: LoadedAccount) -> Plans:
    """Return the plans with this batch's own changes."""
    return Plans([*account.context.plans.revisions, *account.context.loaded(PLAN_REVISIONS)])


def revise(account: LoadedAccount, plan: Plan, actor: str | None) -> Plan:
    plans, context = latest(account), account.context
    if plans.by_id.get(plan.id) == plan:
        return replace(plan, replayed=True)
    number, id = plans.revisions[-1].number + 1 if plans.revisions else 1, context.new_id("plr")
    account.put(PlanRevision(number=number, id=id, plan_id=plan.id, plan=plan, actor=actor, created_at=context.now))
    if plan.id in plans.by_id and plans[plan.id].markup_bps != plan.markup_bps:
        end_plans_terms(account, plans)
    message = f"The plan {plan.id!r} was {'changed' if plan.id in plans.by_id else 'created'}."
    announce(account, "plan.changed", message, once=id, plan=plan.id, version=plan.version, actor=actor)
    return plan
