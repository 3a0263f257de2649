"""Billing past calls again at corrected prices, after a preview."""

from datetime import datetime

import msgspec
from starlette.responses import Response

from tillbook.engine import price_books
from tillbook.errors import InvalidRequest
from tillbook.prices.operations.bad_prices import Reprice
from tillbook.prices.pages.words import in_words
from tillbook.prices.queries.mistakes import RateHistory
from tillbook.prices.records.results import Repricing
from tillbook.prices.rules.rollback import rolled_back_to
from tillbook.server.console import ROOT
from tillbook.web.kit import Field, Form, Pages, Visit, link
from tillbook.web.kit.formats import plural, signed
from tillbook.web.kit.forms import whole_number

_LISTED_ACCOUNTS = 25

pages = Pages()


async def _form(visit: Visit) -> Form:
    prices, name, book = await visit.ledger.prices(), visit.query("model"), visit.query("book")
    about = "Calls that were billed at bad prices are billed again at the corrected ones. You will see a preview first."
    if name and not book:
        model, database = prices.models.find(name), visit.ledger.database
        changed_in = model and await RateHistory(database, model.name, prices.number).last_change()
        if not changed_in:
            about = f"The prices of {name} have never changed, so nothing can be repriced yet. Edit them first."
        elif not rolled_back_to((await price_books.history(database))[changed_in - 1].source):
            book = str(changed_in - 1)  # A rollback says by itself which books were bad.
    fields = [
        Field("model", "Model", hint="Without one, every call of the books below.", value=name, is_optional=True),
        Field(
            "price_book",
            "Price book with the bad prices",
            "number",
            "With a model, every book that had the same bad rate counts. After a rollback, leave it empty.",
            book,
            is_optional=True,
        ),
        Field("through", "Through book", "number", "Give it to reprice exactly these books.", is_optional=True),
    ]
    return Form("Reprice calls", about, fields, "Preview", link(ROOT, "prices", model=name))


@pages.action("/prices/reprice", _form)
async def _reprice(visit: Visit) -> Response:
    books = {name: whole_number(visit.form.get(name), name, name) for name in ("price_book", "through")}
    model, in_force = visit.form.get("model"), (await visit.ledger.prices()).number
    terms = {"model": model, "in_force": in_force, "booked_by": _previewed_at(visit), "actor": visit.actor, **books}
    trial, back = await visit.ledger.call(Reprice, **terms), link(ROOT, "prices", model=model)
    if not trial.accounts:
        text = f"Compared {plural(trial.calls, 'call')}, and none changes. Nothing was booked."
        return visit.done(back, text + _what_is_left(trial))
    about = "Each call gets an adjustment for its difference, and its account's balance changes at once."
    title, seen = f"Reprice {plural(_changed(trial), 'call')}?", repr((in_force, trial.sums, trial.accounts))
    visit.confirm(title, about + _what_is_left(trial), "Reprice", _facts(trial), binding=seen, is_risky=True)
    done = await visit.ledger.call(Reprice, dry_run=False, **terms)
    if not done.accounts:
        return visit.done(back, "Those calls were repriced already. Nothing changed.")
    billed = signed(sum(account.amount for account in done.accounts))
    text = f"Repriced {plural(_changed(done), 'call')} of {plural(len(done.accounts), 'account')}, by {billed} in all."
    return visit.done(back, text + _what_is_left(done))


def _previewed_at(visit: Visit) -> datetime:
    """The confirmation carries this time, so calls that are settled after the preview are not repriced unseen."""
    try:
        return msgspec.convert(visit.form.setdefault("booked_by", visit.now.isoformat()), datetime)
    except msgspec.ValidationError:
        raise InvalidRequest("This form is incomplete. Reload the page, and try again.") from None


def _facts(trial: Repricing) -> list[tuple[str, str]]:
    listed, rest = trial.accounts[:_LISTED_ACCOUNTS], trial.accounts[_LISTED_ACCOUNTS:]
    first, last = trial.price_books[0], trial.price_books[-1]
    return [
        *((trial.model or "Rate", in_words(change)) for change in trial.changes),
        ("Price books", f"{first}{f' to {last}' if last > first else ''}, corrected by book {trial.to}"),
        ("Calls", f"{_changed(trial):,} change, of {trial.calls:,} compared"),
        ("Accounts", f"{len(trial.accounts):,}"),
        *(("Account", f"{one.account}: {signed(one.amount)} on {plural(one.calls, 'call')}") for one in listed),
        (f"{len(rest):,} more accounts", signed(sum(one.amount for one in rest)) if rest else ""),
        ("Provider cost", signed(sum(total.cost for total in trial.sums))),
        ("Billed to customers", signed(sum(total.amount for total in trial.sums))),
    ]


def _changed(result: Repricing) -> int:
    return sum(account.calls for account in result.accounts)


def _what_is_left(result: Repricing) -> str:
    unpriced = sum(total.count for total in result.sums if total.kind == "unpriced")
    text = f" {plural(unpriced, 'call')} cannot be priced, and will stay." if unpriced else ""
    if result.open_holds:
        text += (
            f" {plural(result.open_holds, 'open hold')} will still settle at the bad prices, so reprice again later."
        )
    return text
