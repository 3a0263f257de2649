"""The console's forms for granting and adjusting credit."""

from datetime import UTC, date, datetime, time

from starlette.responses import Response

from tillbook.core.accounts.pages.console import balance_in_words
from tillbook.core.credit.operations.grants import Adjust, GrantCredit
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import usd
from tillbook.server.console import ACCOUNTS
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.kit.forms import REASON

pages = Pages()


async def _grant_form(visit: Visit) -> Form:
    kinds = {"promotional": "Promotional", "purchased": "Purchased: you were paid elsewhere"}
    fields = [
        Field("amount", "Amount in dollars", "money"),
        Field("kind", "Kind", "choice", choices=kinds),
        Field("expires", "Expires", "date", "As that day begins, in UTC.", is_optional=True),
        REASON,
    ]
    return Form("Grant credit", await balance_in_words(visit), fields, "Grant credit", link(ACCOUNTS, visit.id()))


@pages.action("/accounts/{id}/grant", _grant_form)
async def _grant(visit: Visit) -> Response:
    try:
        expires_at = (
            datetime.combine(date.fromisoformat(day), time(), UTC) if (day := visit.form.get("expires")) else None
        )
    except ValueError:
        raise InvalidRequest("Write the day of expiry like 2027-01-31.") from None
    terms = {"kind": visit.form.get("kind"), "reason": visit.form.get("reason"), "expires_at": expires_at}
    await visit.run(GrantCredit, account=visit.id(), amount=visit.dollars("amount"), **terms)
    return go_to(link(ACCOUNTS, visit.id(), done="booked"))


async def _adjust_form(visit: Visit) -> Form:
    fields = [Field("amount", "Amount in dollars", hint="5 adds promotional credit, and -5 takes credit away."), REASON]
    return Form("Adjust the balance", await balance_in_words(visit), fields, "Adjust", link(ACCOUNTS, visit.id()))


@pages.action("/accounts/{id}/adjust", _adjust_form)
async def _adjust(visit: Visit) -> Response:
    amount = usd(visit.form.get("amount", ""))
    await visit.run(Adjust, account=visit.id(), amount=amount, reason=visit.form.get("reason"))
    return go_to(link(ACCOUNTS, visit.id(), done="booked"))
