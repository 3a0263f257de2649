"""The console's page and forms for an account's rate limits."""

from starlette.responses import Response

from tillbook.core.rate_limits import queries, words
from tillbook.core.rate_limits.operations import MOST_IN_A_SCOPE, DeleteRateLimit, ListRateLimits, SetRateLimit
from tillbook.core.rate_limits.records import MEASURES, Defaults
from tillbook.core.rate_limits.rules.in_force import whole_limit
from tillbook.db.records import SERVICE
from tillbook.server.console import ACCOUNTS
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.kit.forms import whole_number
from tillbook.web.queries import ROWS

pages = Pages()

_LABELS = dict(zip(MEASURES, ("Requests a minute", "Tokens a minute", "Calls at once"), strict=True))


@pages.page("/accounts/{id}/rate-limits")
async def _list(visit: Visit) -> Response:
    account = await visit.named_account()
    page = await visit.ledger.call(ListRateLimits, account=account.id, cursor=visit.query("after") or None, limit=ROWS)
    defaults = Defaults(await queries.of_account(visit.ledger.database, SERVICE, "", MOST_IN_A_SCOPE))
    whole = whole_limit(account, defaults)
    figures = []
    for measure, label in _LABELS.items():
        most = whole and getattr(whole, measure)
        of_plan = account.on_plan and getattr(account.on_plan, measure)
        source = "its own" if getattr(account, measure) else "from its plan" if of_plan else "the default"
        figures.append((label, f"{most:,}", source) if most else (label, "No limit", ""))
    shown = {"figures": figures, "limits": page.data, "defaults": defaults.narrow, "words": words}
    return visit.page("account_rate_limits.html", account=account, **shown)


async def _set_form(visit: Visit) -> Form:
    each = {"": "All calls together", "key": "Each key", "user": "Each user"}
    fields = [
        Field("id", "Name", hint="A rate limit of this account with the same name is replaced."),
        *(Field(measure, label, is_optional=True) for measure, label in _LABELS.items()),
        Field("per", "Applies to", "choice", choices=each),
        Field("model", "Model", hint="Such as gpt-4o, or openai/* for all of a provider's.", is_optional=True),
    ]
    about = f"Give at least one figure. Each takes the place of what {(await visit.named_account()).id} has now."
    return Form("New rate limit", about, fields, "Set rate limit", _tab(visit))


@pages.action("/accounts/{id}/new-rate-limit", _set_form)
async def _set(visit: Visit) -> Response:
    figures = {measure: whole_number(visit.form.get(measure), label) for measure, label in _LABELS.items()}
    await visit.run(SetRateLimit, account=visit.id(), **figures, **visit.typed("id", "per", "model"))
    return go_to(_tab(visit, done="saved"))


async def _delete_form(visit: Visit) -> Form:
    about = f"{visit.id()} will no longer limit any call."
    back = link(ACCOUNTS, visit.query("account"), "rate-limits")
    return Form("Delete this rate limit?", about, [], "Delete rate limit", back)


@pages.action("/rate-limits/{id}/delete", _delete_form)
async def _delete(visit: Visit) -> Response:
    limit = await visit.run(DeleteRateLimit, id=visit.id(), account=visit.query("account") or None)
    return go_to(link(ACCOUNTS, limit.account, "rate-limits", done="saved") if limit.account else ACCOUNTS)


def _tab(visit: Visit, **query: str) -> str:
    return link(ACCOUNTS, visit.id(), "rate-limits", **query)
