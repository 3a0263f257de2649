"""`tillbook plan …`"""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from msgspec.structs import asdict

from tillbook.cli import common
from tillbook.cli.common import Actor, Apply, DryRun, Key, dollars, positive_dollars
from tillbook.cli.output import Columns, counted, print_facts, usd_or_unlimited, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.accounts.records import CREDITS
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import format_usd
from tillbook.plans.file import Amounts, read_plans
from tillbook.plans.operations.applying import AppliedPlans, at
from tillbook.plans.records.plans import Interval, Plan, PlanBudget, Terms

app = Verbs("plan", "Set the plans that accounts subscribe to.")

PlanId = Annotated[str, typer.Argument(help="The plan's id.")]
Days = Annotated[int, typer.Option(metavar="DAYS")]
Limit = Annotated[int | None, typer.Option(help="A rate limit for each subscriber.")]

_PREVIEW = "Nothing has changed. Add --apply to do it."
_NONE = "none"


@app.verb("apply")
def apply_file(
    shell: Shell,
    file: Annotated[Path, typer.Argument(help="A TOML file with a table for each plan.")],
    actor: Actor,
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask at a terminal.")] = False,
) -> None:
    """Show what a file of plans changes, and store it. At a terminal, it asks first."""
    plans, ledger = read_plans(file), shell.open(create=not dry_run, store_prices=not dry_run)
    asks = sys.stdin.isatty() and not (dry_run or yes or shell.as_json)
    result = ledger.apply_plans(plans, dry_run=dry_run or asks, actor=actor)
    shell.print_result(result, _print_changes)
    if asks and result.changes:
        typer.confirm("Store these changes?", abort=True)
        result = ledger.apply_plans(plans, actor=actor)
    if not shell.as_json:
        stored = "Dry run: nothing was stored." if dry_run else f"Stored {counted(len(result.changes), 'plan')}."
        print(stored if result.changes else "The file is in force already. Nothing changed.")


@app.verb("set")
def set_plan(
    shell: Shell,
    id: PlanId,
    price: Annotated[int, typer.Option(parser=dollars, metavar="DOLLARS", help="For one interval.")],
    credit: Annotated[str, typer.Option(metavar="AMOUNT", help="For one month: dollars, or as in '500 credits'.")],
    actor: Actor,
    name: Annotated[str | None, typer.Option(help="What customers read.", show_default="the id")] = None,
    interval: Annotated[Interval, typer.Option(case_sensitive=False)] = "month",
    rollover_cap: Annotated[str, typer.Option(metavar="AMOUNT", help="The most that carries into a month.")] = "0",
    per_seat: Annotated[bool, typer.Option("--per-seat", help="The price and credit are those of one seat.")] = False,
    trial_days: Days = 0,
    grace_days: Days = 7,
    default: Annotated[bool, typer.Option("--default", help="New accounts join it.")] = False,
    self_serve: Annotated[bool, typer.Option("--self-serve", help="Customers may choose it.")] = False,
    credit_name: Annotated[str | None, typer.Option(help="What credits are called.")] = None,
    credit_value: Annotated[
        int | None,
        typer.Option(parser=positive_dollars, metavar="DOLLARS", help="Of one credit. Subscribers read in credits."),
    ] = None,
    model: Annotated[list[str] | None, typer.Option(help="Allow only this model, or provider/*. Repeatable.")] = None,
    markup_bps: Annotated[int | None, typer.Option(help="Basis points: 550 is 5.5%.")] = None,
    credit_limit: Annotated[str, typer.Option(metavar="DOLLARS", help="Dollars, or unlimited.")] = "0",
    budget: Annotated[
        list[str] | None,
        typer.Option(metavar="limit=DOLLARS,…", help="Such as limit=5,window=day,per=user. Repeatable."),
    ] = None,
    requests_per_minute: Limit = None,
    tokens_per_minute: Limit = None,
    concurrent: Limit = None,
    key: Key = None,
) -> None:
    """Create a plan, or replace all of it. Subscribers keep their price and credit."""
    limit, budgets = common.credit_limit(credit_limit), [_budget(text) for text in budget or ()]
    ledger = shell.open(create=True, store_prices=bool(model or budgets))
    before = next((plan for plan in ledger.plans() if plan.id == id), None)
    amounts = _amounts(before, credit_name, credit_value)
    if amounts.value and amounts.count_in(credit):
        credit_name, credit_value = amounts.name, amounts.value
    plan = ledger.set_plan(
        id,
        price=price,
        credit=_amount(credit, amounts, "--credit"),
        name=name,
        interval=interval,
        rollover_cap=_amount(rollover_cap, amounts, "--rollover-cap"),
        per_seat=per_seat,
        trial_days=trial_days,
        grace_days=grace_days,
        default=default,
        self_serve=self_serve,
        credit_name=credit_name,
        credit_value=credit_value,
        models=model,
        markup_bps=markup_bps,
        credit_limit=limit,
        budgets=budgets,
        requests_per_minute=requests_per_minute,
        tokens_per_minute=tokens_per_minute,
        concurrent=concurrent,
        actor=actor,
        idempotency_key=key,
    )
    shell.print_result(plan, _print)
    if before and _facts(before) != _facts(plan) and not shell.as_json:
        print("\nThat replaced the whole plan, and changed these settings:")
        _print_difference(plan, before)


@app.verb("list")
def list_plans(shell: Shell) -> None:
    """List all plans, from the cheapest to the dearest."""
    columns: Columns[Plan] = {
        "Plan": lambda plan: plan.id,
        "Name": lambda plan: plan.name,
        "Price": _price,
        ">Monthly credit": lambda plan: credit_in_words(plan, plan.credit),
        ">Version": lambda plan: plan.version,
        "Offered": _offered,
    }
    shell.print_list(shell.ledger.plans(), columns, "There are no plans.")


@app.verb()
def show(shell: Shell, id: PlanId) -> None:
    """Show a plan."""
    shell.print_result(shell.ledger.get_plan(id), _print)


@app.verb()
def retire(shell: Shell, id: PlanId, actor: Actor) -> None:
    """Stop offering a plan. Its subscribers keep it."""
    shell.print_result(shell.ledger.retire_plan(id, actor=actor), f"{id} takes no new subscribers.")


@app.verb()
def move_subscribers(shell: Shell, id: PlanId, actor: Actor, apply: Apply = False) -> None:
    """Give a plan's subscribers its present price and credit, from each one's next period."""
    move = shell.ledger.move_subscribers(id, dry_run=not apply, actor=actor)
    text = (
        f"{counted(move.subscribers, 'subscriber')} {'will' if apply else 'would'} move to version {move.version}. "
        f"In all, that is {_more_or_less(move.monthly_price_change)} to pay "
        f"and {_more_or_less(move.monthly_credit_change)} credit a month.{'' if apply else f' {_PREVIEW}'}"
    )
    shell.print_result(move, text if move.subscribers else f"No subscriber of {id} has an older version.")


@app.verb()
def enroll(shell: Shell, apply: Apply = False) -> None:
    """Put every account that has no plan on the default plan."""
    done = shell.ledger.enroll_accounts(dry_run=not apply)
    text = (
        f"{counted(done.accounts, 'account')} {'joined' if apply else 'would join'} {done.plan}, "
        f"for {format_usd(done.monthly_credit)} of promotional credit a month in all."
    )
    if done.with_allowance:
        text += f" The allowances of {done.with_allowance:,} of them go on as well."
    text += "" if apply else f" {_PREVIEW}"
    shell.print_result(done, text if done.accounts else "Every account has a plan.")


def price_in_words(terms: Terms) -> str:
    price = "free" if (terms.price, terms.interval) == (0, "month") else f"{format_usd(terms.price)} a {terms.interval}"
    return price + (" for each seat" if terms.per_seat else "")


def _price(plan: Plan) -> str:
    price = price_in_words(plan.terms())
    return "by use" if price == "free" and plan.credit_limit else price


def _amounts(before: Plan | None, credit_name: str | None, credit_value: int | None) -> Amounts:
    """Return a reader of amounts in the credits that the options name, or else in those that the plan has."""
    if before:
        credit_name, credit_value = credit_name or before.credit_name, credit_value or before.credit_value
    return Amounts(credit_name, format_usd(credit_value)) if credit_value else Amounts(None, None)


def _amount(text: str, amounts: Amounts, option: str) -> int:
    with at(option):
        if amounts.count_in(text) and not amounts.value:
            raise InvalidRequest("Say what a credit is worth, as in --credit-value 0.001.")
        return amounts.of_credit(text)


def _budget(text: str) -> dict[str, object]:
    pairs = [part.partition("=") for part in text.split(",")]
    given = {name.strip().lower(): value.strip() for name, equals, value in pairs if equals}
    if len(given) < len(pairs) or "limit" not in given:
        raise typer.BadParameter(f"{text!r} is not a budget; write it like limit=1000,window=day,per=user.")
    try:
        budget = msgspec.convert({**given, "limit": dollars(given["limit"])}, PlanBudget, strict=False)
    except msgspec.ValidationError as error:
        raise typer.BadParameter(f"{text!r} is not a budget: {error}.") from None
    return asdict(budget)


def _more_or_less(change: int) -> str:
    return f"{format_usd(abs(change))} {'less' if change < 0 else 'more'}"


def _offered(plan: Plan) -> str:
    ways = {"retired": plan.retired, "by default": plan.default, "to customers": plan.self_serve}
    return ", ".join(way for way, applies in ways.items() if applies) or "by you"


def credit_in_words(plan: Plan, amount: int) -> str:
    if not plan.credit_value:
        return format_usd(amount)
    count, rest = divmod(amount, plan.credit_value)
    return f"{'about ' * bool(rest)}{count:,} {plan.credit_name or CREDITS} ({format_usd(amount)})"


def _print(plan: Plan) -> None:
    print_facts({"Plan": f"{plan.id}, version {plan.version}"} | _facts(plan))


def _print_changes(result: AppliedPlans) -> None:
    for change in result.changes:
        plan = change.plan
        if change.last_set_at:
            by = f" by {change.last_set_by}" if change.last_set_by else ""
            print(f"{plan.id}, last set{by} on {when(change.last_set_at)}:")
        else:
            print(f"{plan.id}, a new plan:")
        _print_difference(plan, change.before)
    if result.left_alone:
        print(f"Not in the file, and left alone: {', '.join(result.left_alone)}.")


def _print_difference(plan: Plan, before: Plan | None) -> None:
    new, old = _facts(plan), _facts(before) if before else {}
    for name in new | old:
        if new.get(name) != old.get(name):
            print(f"  {name}: {f'{old.get(name, _NONE)} → ' if before else ''}{new.get(name, _NONE)}")
    if before and before.version != plan.version:
        print(f"  Subscribers keep their price and credit until `tillbook plan move-subscribers {plan.id}`.")


def _facts(plan: Plan) -> dict[str, object]:
    facts = {
        "Name": plan.name,
        "Offered": _offered(plan),
        "Price": _price(plan),
        "Credit": f"{credit_in_words(plan, plan.credit)} a month",
        "Reads in": plan.credit_value and f"{plan.credit_name or CREDITS} of {format_usd(plan.credit_value)} each",
        "Rollover": plan.rollover_cap and f"up to {credit_in_words(plan, plan.rollover_cap)}",
        "Trial": plan.trial_days and counted(plan.trial_days, "day"),
        "Grace": plan.price and counted(plan.grace_days, "day"),
        "Models": ", ".join(plan.models or ()),
        "Markup": plan.markup_bps is not None and f"{plan.markup_bps} bps",
        "Credit limit": plan.credit_limit and usd_or_unlimited(plan.credit_limit),
        "Budgets": "; ".join(map(str, plan.budgets)),
        "Requests a minute": plan.requests_per_minute,
        "Tokens a minute": plan.tokens_per_minute,
        "Calls at once": plan.concurrent,
    }
    return {name: value for name, value in facts.items() if value}
