"""`tillbook usage`"""

from datetime import date, datetime, time
from operator import attrgetter
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from tillbook.cli.common import moment
from tillbook.cli.output import Columns
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.calls.sums import UsageRow
from tillbook.fields import check_timezone
from tillbook.money.amounts import format_usd

app = Verbs()

_BY_HELP = "Any of day, month, account, provider, model, user, feature, run, app and key, such as day,model."


def _day_or_moment(text: str) -> datetime:
    """A day comes back without a time zone, which is not known yet."""
    try:
        return datetime.combine(date.fromisoformat(text.strip()), time())
    except ValueError:
        return moment(text)


@app.verb()
def usage(
    shell: Shell,
    account: Annotated[str | None, typer.Argument(help="Without one, all accounts.")] = None,
    by: Annotated[list[str] | None, typer.Option(help=_BY_HELP, show_default="day")] = None,
    since: Annotated[datetime | None, typer.Option(parser=_day_or_moment, metavar="TIME", help="Or a day.")] = None,
    until: Annotated[datetime | None, typer.Option(parser=_day_or_moment, metavar="TIME", help="Not included.")] = None,
    model: str | None = None,
    user: str | None = None,
    feature: str | None = None,
    run: str | None = None,
    app: str | None = None,
    key: str | None = None,
    timezone: Annotated[str | None, typer.Option(help="Where days begin. By default, the configured one.")] = None,
) -> None:
    """Sum calls, cost, amount and margin."""
    labels: Any = " ".join(by or ["day"]).lower().replace(",", " ").split()
    columns: Columns[UsageRow] = {
        **{label.capitalize(): attrgetter(label) for label in labels},
        ">Calls": lambda row: f"{row.calls:,}",
        ">Cost": lambda row: format_usd(row.cost),
        ">Amount": lambda row: format_usd(row.amount),
        ">Over cost": lambda row: format_usd(row.margin),
    }
    check_timezone(timezone or "UTC")
    zone = ZoneInfo(timezone) if timezone else shell.zone
    since, until = (at and at.replace(tzinfo=at.tzinfo or zone) for at in (since, until))
    rows = shell.ledger.usage(
        by=labels,
        account=account,
        since=since,
        until=until,
        model=model,
        user=user,
        feature=feature,
        run=run,
        app=app,
        key=key,
        timezone=timezone or shell.own_timezone,
    )
    shell.print_list(rows, columns, "There were no calls.")
