"""The demo's pricing page, and subscribers in every state. One of its credits is half a cent."""

from typing import Any

from tillbook.client.async_ledger import AsyncLedger
from tillbook.money.amounts import usd
from tillbook.plans.records.plans import PlanBudget
from tillbook.pricing.usage import Usage

_CREDIT = usd("0.005")
_PRO = {"name": "Pro", "credit": 5000 * _CREDIT, "rollover_cap": 5000 * _CREDIT, "trial_days": 14, "self_serve": True}
_PLANS: dict[str, dict[str, Any]] = {
    "free": {
        "name": "Free",
        "price": 0,
        "credit": 500 * _CREDIT,
        "models": ["openai/gpt-4o-mini", "stand-in/echo"],
        "requests_per_minute": 20,
        "default": True,
        "self_serve": True,
    },
    "pro": _PRO | {"price": usd(20)},
    "pro-yearly": _PRO | {"price": usd(200), "interval": "year"},
    "team": {
        "name": "Team",
        "price": usd(30),
        "credit": 8000 * _CREDIT,
        "per_seat": True,
        "budgets": [PlanBudget(limit=12_000 * _CREDIT, per="user")],
        "self_serve": True,
    },
    "enterprise": {"name": "Enterprise", "price": 0, "credit": 0, "credit_limit": "unlimited"},
}
_SUBSCRIBERS = {
    "birch-legal": ("team", 12),
    "copperline": ("team", 4),
    "dune-analytics": ("pro-yearly", 1),
    "fable-press": ("pro", 1),
    "juniper-health": ("pro", 1),
    "marlow-design": ("pro", 1),
}
_LATE, _LEAVING = "juniper-health", "marlow-design"


async def open_plans(ledger: AsyncLedger) -> None:
    """Store the plans, and sign up the first subscribers, who pay by bank transfer."""
    for id, terms in _PLANS.items():
        await ledger.set_plan(id, **terms)
    for account, (plan, seats) in _SUBSCRIBERS.items():
        await _sign_up(ledger, account)
        await ledger.subscribe(account, plan, seats=seats, payment_id=f"wire-{account}-1")
        if account != _LATE and plan != "pro-yearly":
            await ledger.renew(account, payment_id=f"wire-{account}-2")
    await _sign_up(ledger, "tidewater-bank")
    await ledger.subscribe("tidewater-bank", "enterprise")
    # These calls are over a month old when the demo opens, so they are on an invoice.
    for model in ("anthropic/claude-sonnet-4-5", "openai/gpt-4o") * 12:
        await ledger.record("tidewater-bank", model=model, usage=Usage(input_tokens=120_345, output_tokens=9876))


async def make_recent_changes(ledger: AsyncLedger) -> None:
    await ledger.cancel_subscription(_LEAVING)
    await ledger.change_plan("copperline", "team", seats=3)
    for account in ("pebble-games", "wren-tutoring"):
        await _sign_up(ledger, account)
    await ledger.subscribe("wren-tutoring", "pro")


async def _sign_up(ledger: AsyncLedger, account: str) -> None:
    await ledger.create_account(account, name=account.replace("-", " ").title(), email=f"{account}@example.com")
    await ledger.set_currency(account, "credits", credit_value=_CREDIT)
