"""Booking or dismissing one difference, or all that a filter shows."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import msgspec
from starlette.responses import Response

from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.jobs.records import Run
from tillbook.engine import PAGE
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest, NotFound, TillbookError
from tillbook.pricing.price import model_of, price
from tillbook.pricing.terms import markup_for
from tillbook.reconcile.operations.differences import ResolveDifferences
from tillbook.reconcile.queries.differences import DifferenceQueries, DifferenceSum, Selection
from tillbook.reconcile.records import KIND_IN_WORDS, Decisions
from tillbook.reconcile.summaries import in_words
from tillbook.server.console import ROOT
from tillbook.web.kit import Field, Form, Pages, Visit, link
from tillbook.web.kit.formats import signed
from tillbook.web.kit.lists import every
from tillbook.web.kit.slow_work import SlowWork

STATES = {
    "open": "Open",
    "booked": "Booked",
    "dismissed": "Dismissed",
    "overtaken": "Overtaken",
    "review": "Sent to review",
}
_KINDS: dict[str, str] = {kind: words.capitalize() for kind, words in KIND_IN_WORDS.items()}
FILTERS = (
    Field("state", "State", "choice", choices={"": "Any"} | STATES),
    Field("kind", "Kind", "choice", choices={"": "Any"} | _KINDS),
    Field("account", "Account"),
)
_BILL_TO = Field("bill_to", "Account to bill", hint="The bill names no account for these calls.")

pages = Pages()


async def named_run(visit: Visit) -> Run:
    if (run := await DifferenceQueries(visit.ledger.database).run(visit.id())).kind != "reconciliation":
        raise NotFound("There is no such reconciliation.")
    return run


def selection(visit: Visit, run: Run) -> Selection:
    state, kind = visit.choice("state", ["", *STATES]), visit.choice("kind", ["", *_KINDS])
    return Selection(run.id, cast(Any, state or None), cast(Any, kind or None), visit.query("account") or None)


async def _chosen(visit: Visit, *, book: bool) -> tuple[ResolveDifferences, list[DifferenceSum]]:
    shown, one = selection(visit, await named_run(visit)), visit.query("difference")
    terms = {"run_id": shown.run_id, "kind": shown.kind, "account": shown.account, "ids": [one] if one else None}
    asked = validated(ResolveDifferences, book=book, bill_to=visit.form.get("bill_to"), actor=visit.actor, **terms)
    return asked, await DifferenceQueries(visit.ledger.database).sums(asked.selection)


def _back(visit: Visit) -> str:
    names = (*(field.name for field in FILTERS), "after")
    return link(ROOT, "reconciliation", visit.id(), **{name: visit.query(name) for name in names})


def _lack_an_account(sums: Sequence[DifferenceSum]) -> int:
    return sum(total.differences for total in sums if total.is_unseen_call and not total.has_account)


async def _account_form(visit: Visit) -> Form:
    _, sums = await _chosen(visit, book=True)
    lacking, count = _lack_an_account(sums), sum(total.differences for total in sums)
    about = "The provider served calls that the ledger never saw. You will see the amount before anything is booked."
    field = _BILL_TO
    if lacking < count:
        field = field._replace(hint=f"{field.hint} Without one, they stay open.", is_optional=True)
    facts = [("Calls without an account", f"{lacking:,}")]
    return Form("Who pays for the unseen calls?", about, [field], "Continue", _back(visit), facts)


@pages.action("/reconciliation/{id}/book")
@pages.action("/reconciliation/{id}/book-unseen", _account_form)
async def _book(visit: Visit) -> Response:
    asked, sums = await _chosen(visit, book=True)
    await asked.check(visit.ledger.services)
    ready = [s for s in sums if s.can_book and (asked.bill_to or s.has_account or not s.is_unseen_call)]
    if not ready and _lack_an_account(sums):
        raise InvalidRequest("bill_to is required.", field="bill_to")
    if not ready:
        text = "None of these can be booked." if sums else in_words(Decisions())
        return visit.done(_back(visit), text, is_good=False)
    count, unseen = sum(s.differences for s in ready), sum(s.differences for s in ready if s.is_unseen_call)
    left = sum(s.differences for s in sums) - count
    unseen_amount = await _unseen_amount(visit, asked) if 0 < unseen <= PAGE else None
    billed = signed(sum(s.amount for s in ready) + (unseen_amount or 0))
    facts = [
        *await _subject(visit, asked),
        *_by_kind(ready),
        ("Left open", f"{left:,}" if left else ""),
        ("Unseen calls go to", asked.bill_to or ""),
        ("Provider cost", signed(sum(s.cost for s in ready))),
        (
            "Billed to customers",
            f"{billed}, and the unseen calls at their accounts' prices" if unseen > PAGE else billed,
        ),
    ]
    about = "The ledger takes the provider's figures. A call that has changed since the comparison is not booked."
    visit.confirm(f"Book {_differences(count)}?", about, "Book", facts, binding=repr(facts), back=_back(visit))
    return await _resolve(visit, asked)


@pages.action("/reconciliation/{id}/dismiss")
async def _dismiss(visit: Visit) -> Response:
    asked, sums = await _chosen(visit, book=False)
    await asked.check(visit.ledger.services)
    if (count := sum(total.differences for total in sums)) > 1:
        about, facts = "They are closed, and the ledger keeps its own figures.", _by_kind(sums)
        visit.confirm(
            f"Dismiss {_differences(count)}?", about, "Dismiss", facts, binding=repr(facts), back=_back(visit)
        )
    return await _resolve(visit, asked)


async def _resolve(visit: Visit, asked: ResolveDifferences) -> Response:
    """Wait a few seconds for the outcome. Many differences go on being booked after the answer."""
    outcome: list[Decisions | TillbookError] = []

    async def resolve() -> None:
        try:
            outcome.append(await visit.ledger.run(asked))
        except TillbookError as error:
            outcome.append(error)

    await visit.ledger.services[SlowWork].start(repr(asked), resolve, wait=5)
    if not outcome:
        return visit.done(_back(visit), "That is under way. Reload this page to see how far it has come.")
    if isinstance(done := outcome[0], TillbookError):
        raise done
    return visit.done(_back(visit), in_words(done), is_good=bool(done.booked or done.dismissed) and not done.changed)


async def _subject(visit: Visit, asked: ResolveDifferences) -> list[tuple[str, str]]:
    if not asked.ids:
        return [("Account", asked.account or "")]
    one = await DifferenceQueries(visit.ledger.database).difference(asked.ids[0])
    return [("About", one.about), ("Account", one.account or "")]


async def _unseen_amount(visit: Visit, asked: ResolveDifferences) -> int:
    """Price the unseen calls with their accounts' markups."""
    queries, prices, amount = DifferenceQueries(visit.ledger.database), await visit.ledger.prices(), 0
    fetch, markups = partial(queries.differences, asked.selection._replace(kind="unseen")), {}
    async for one in every(fetch, lambda difference: difference.id):
        if one.is_unseen_call and (account := one.account or asked.bill_to):
            if account not in markups:
                markups[account] = (await queries.account(account)).markups_in_force
            record = msgspec.convert(one.proposal, RecordUsage)
            with suppress(TillbookError):  # Booking it will say why.
                markup = markup_for(prices, markups[account], model_of(prices, record.used))
                amount += price(prices, markup, record.used, record.at or visit.now, (), None).amount
    return amount


def _by_kind(sums: Sequence[DifferenceSum]) -> list[tuple[str, str]]:
    kinds = dict.fromkeys(total.kind for total in sums)
    return [(_KINDS[kind], f"{sum(s.differences for s in sums if s.kind == kind):,}") for kind in kinds]


def _differences(count: int) -> str:
    return "this difference" if count == 1 else f"{count:,} differences"
