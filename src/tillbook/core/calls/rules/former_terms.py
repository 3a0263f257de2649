"""Keeping the terms that have ended, and finding those that stood when a call was made."""

from collections.abc import Callable
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Generic, TypeVar

from tillbook.core.earnings.records import ALL_PLANS, FORMER_TERMS_OF, FormerTerms, account_subject
from tillbook.db.table import Needs
from tillbook.engine.loaded import LoadedAccount
from tillbook.plans.records.plans import Plans
from tillbook.pricing.terms import with_plans_markup

T = TypeVar("T")

LEEWAY = timedelta(minutes=1)
"""Terms that stood this close to a call's time are accepted. Clocks differ, and a lease's terms precede its calls."""


class History(Generic[T]):
    """The values that one of a subject's terms had at a time, and near it."""

    def __init__(
        self, account: LoadedAccount, subject: str, at: datetime, value_of: Callable[[FormerTerms], T], current: T
    ) -> None:
        loaded = account.context.found(FORMER_TERMS_OF, subject, at - LEEWAY, at + LEEWAY)
        found = (terms for terms in loaded if terms.subject == subject and terms.ended_at >= at - LEEWAY)
        former = [(terms.ended_at, value_of(terms)) for terms in sorted(found, key=attrgetter("ended_at", "id"))]
        self.then = next((value for ended_at, value in former if ended_at > at), current)
        self.near = [value for ended_at, value in former if ended_at <= at + LEEWAY]
        self.near.append(next((value for ended_at, value in former if ended_at > at + LEEWAY), current))


def history_needs(at: datetime, *subjects: str) -> Needs:
    return (FORMER_TERMS_OF(subject, at - LEEWAY, at + LEEWAY) for subject in subjects)


def standing_markups(account: LoadedAccount, claimed: dict[str, int] | None, at: datetime) -> dict[str, int] | None:
    """Return the claimed markups if they were in force near that time, and otherwise those that were at that time."""
    state = account.state
    own = History(account, account_subject(account.id), at, attrgetter("markups", "plan"), (state.markups, state.plan))
    of_plans = History(account, ALL_PLANS, at, attrgetter("markups"), account.context.plans.markups)
    near = (_in_force(*terms, by_plan) for terms in own.near for by_plan in of_plans.near)
    return claimed if claimed in near else _in_force(*own.then, of_plans.then)


def end_accounts_terms(account: LoadedAccount, plan: str | None) -> None:
    """Note that the account has had its present markups, and this plan, until now."""
    _end(account, account_subject(account.id), account.state.markups, plan)


def end_plans_terms(account: LoadedAccount, plans: Plans) -> None:
    """Note all plans' markups together, so that one look-up serves whichever plan an account turns out to have had."""
    _end(account, ALL_PLANS, plans.markups, None)


def _in_force(own: dict[str, int] | None, plan: str | None, by_plan: dict[str, int]) -> dict[str, int] | None:
    return with_plans_markup(own, by_plan.get(plan) if plan else None)


def _end(account: LoadedAccount, subject: str, markups: dict[str, int] | None, plan: str | None) -> None:
    id, now = account.context.new_id("trm"), account.context.now
    account.put(FormerTerms(id=id, subject=subject, ended_at=now, markups=markups, plan=plan))
