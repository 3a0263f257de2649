"""Setting many plans in one commit."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from tillbook.db.records import SERVICE
from tillbook.engine import NO_ARGUMENT, Command, LoadedAccount, Spec
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest, TillbookError, TooLarge
from tillbook.fields import Name
from tillbook.plans.operations.plans import MAX_PLANS, SetPlan
from tillbook.plans.records.plans import Plan, Plans
from tillbook.plans.rules.revisions import latest, revise

SETTINGS = [name for name in Plan.__struct_fields__ if name in (*SetPlan.__struct_fields__, "retired") and name != "id"]


class PlanChange(Struct, frozen=True, kw_only=True):
    plan: Plan
    before: Plan | None = None
    """The plan as it was, unless it is new."""
    last_set_by: str | None = None
    last_set_at: datetime | None = None
    """The time of the decision that this change replaces."""


class AppliedPlans(Struct, frozen=True, kw_only=True):
    changes: list[PlanChange]
    left_alone: list[str]
    """The plans that the ledger has, and that were not given."""
    dry_run: bool
    replayed: bool = False


class ApplyPlans(Command[AppliedPlans], kw_only=True, tag="apply_plans"):
    """Create or replace several plans, all or none. Other plans are left alone, and a retired one stays retired."""

    account: Annotated[Name, NO_ARGUMENT] = SERVICE
    plans: Annotated[
        dict[str, dict[str, Any]],
        Meta(max_length=MAX_PLANS, description="the arguments of set_plan for at most 1,000 plans, by their ids"),
    ]
    dry_run: bool = False

    spec = Spec("PUT /v1/plans", generates_method=False, is_slow=True, moves_money=False)

    def apply(self, account: LoadedAccount) -> AppliedPlans:
        stored = latest(account)
        if len(stored.by_id.keys() | self.plans.keys()) > MAX_PLANS:
            raise TooLarge(f"A ledger has at most {MAX_PLANS:,} plans.")
        wanted = {id: _planned(account, id, settings, stored.by_id.get(id)) for id, settings in self.plans.items()}
        defaults = [id for id, plan in wanted.items() if plan.default]
        if len(defaults) > 1:
            raise InvalidRequest(f"plans.{defaults[0]} and plans.{defaults[1]} are both the default.", field="plans")
        if defaults and stored.default:
            wanted.setdefault(stored.default.id, replace(stored.default, default=False))
        changes = list(_changes(stored, wanted.values()))
        for change in () if self.dry_run else changes:
            revise(account, change.plan, self.actor)
        return AppliedPlans(changes=changes, left_alone=sorted(stored.by_id.keys() - wanted), dry_run=self.dry_run)

    def receipt_target(self, result: AppliedPlans) -> str | None:
        return None if self.dry_run else super().receipt_target(result)


def _planned(account: LoadedAccount, id: str, settings: dict[str, Any], before: Plan | None) -> Plan:
    check_keys(settings, SETTINGS, place := f"plans.{id:.60}")
    with at(place):
        given = dict(settings)
        retired = given.pop("retired", before is not None and before.retired)
        plan = validated(SetPlan, id=id, **given).planned(account, before)
        if not isinstance(retired, bool):
            raise InvalidRequest("retired must be true or false.")
        if retired and plan.default:
            raise InvalidRequest("The default plan cannot be retired. Give it retired = false.")
    return replace(plan, retired=retired)


def _changes(stored: Plans, wanted: Iterable[Plan]) -> Iterator[PlanChange]:
    revisions = {revision.plan_id: revision for revision in stored.revisions}
    for plan in wanted:
        if (last := revisions.get(plan.id)) is None:
            yield PlanChange(plan=plan)
        elif last.plan != plan:
            yield PlanChange(plan=plan, before=last.plan, last_set_by=last.actor, last_set_at=last.created_at)


def check_keys(given: Iterable[str], known: Collection[str], place: str) -> None:
    for key in given:
        if key not in known:
            guess = "".join(f" Did you mean {close}?" for close in get_close_matches(key[:60].lower(), known, 1))
            raise InvalidRequest(f"{place} has an unknown key, {key!r:.60}.{guess}", field="plans")


@contextmanager
def at(place: str) -> Iterator[None]:
    """Name the place in any refusal."""
    try:
        yield
    except TillbookError as error:
        raise type(error)(f"{place}: {error}", **vars(error) | {"field": place}) from None
