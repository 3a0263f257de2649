"""Reading a plans file, whose amounts are dollars or the operator's own credits."""

import os
import re
from collections.abc import Mapping
from typing import Any

from tillbook.config import read_toml
from tillbook.errors import InvalidRequest, TooLarge
from tillbook.money.amounts import exact_dollars, usd, within_limit
from tillbook.plans.operations.applying import at, check_keys
from tillbook.plans.operations.plans import MAX_PLANS

_OWN_CREDITS = ("credit_name", "credit_value")


def read_plans(path: str | os.PathLike[str]) -> dict[str, Any]:
    return read_toml(path, lambda problem: InvalidRequest(f"Plans: {problem}.", field="file"))


def settings_in(file: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each plan's settings as `set_plan` takes them. The ledger checks the rest."""
    check_keys(file, ("plans", *_OWN_CREDITS), "The top of the file")
    plans = file.get("plans")
    if not (isinstance(plans, Mapping) and plans):
        raise InvalidRequest("The file has no plans. Give each a table, such as [plans.pro].", field="plans")
    if len(plans) > MAX_PLANS:
        raise TooLarge(f"A ledger has at most {MAX_PLANS:,} plans.")
    amounts = Amounts(file.get("credit_name"), file.get("credit_value"))
    return {id: _settings(table, f"plans.{id}", amounts) for id, table in plans.items()}


class Amounts:
    def __init__(self, credit_name: object, credit_value: Any) -> None:
        if credit_name is not None and not (isinstance(credit_name, str) and credit_value is not None):
            raise InvalidRequest("credit_name must be text, and needs a credit_value.", field="credit_name")
        self.name = credit_name or "credits"
        with at("credit_value"):
            self.value = None if credit_value is None else usd(credit_value)
            if self.value is not None and self.value <= 0:
                raise InvalidRequest("A credit must be worth more than $0.00.")

    def count_in(self, amount: object) -> str | None:
        """Return the number of an amount that is written in credits."""
        pattern = rf"([\d,.]{{1,64}})\s*{re.escape(self.name.removesuffix('s'))}s?"
        written = re.fullmatch(pattern, str(amount).strip(), re.IGNORECASE)
        return written[1] if written else None

    def of_credit(self, amount: Any) -> int:
        """Return micro-dollars. Beside credits a bare number is refused, as 500 would give away $500."""
        if (count := self.count_in(amount)) is None:
            if self.value and "$" not in str(amount) and amount not in (0, "0"):
                raise InvalidRequest(f'{amount!s:.60} needs its unit: write it like "500 {self.name}" or "$0.50".')
            return usd(amount)
        if not self.value:
            raise InvalidRequest('Say what a credit is worth at the top of the file, as in credit_value = "0.001".')
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", count):
            raise InvalidRequest(f"{amount!r} is ambiguous: write thousands with a comma, or with nothing.")
        if (exact := exact_dollars(count) * self.value).denominator != 1:
            raise InvalidRequest(f"{amount} is finer than a micro-dollar.")
        return within_limit(exact.numerator)


def _settings(table: object, place: str, amounts: Amounts) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InvalidRequest(f"{place} must be a table, such as [plans.pro], and not a value.", field=place)
    if misplaced := next((key for key in _OWN_CREDITS if key in table), None):
        raise InvalidRequest(f"{place}: {misplaced} goes at the top of the file, before any table.", field=place)
    settings = dict(table)
    for key, value in table.items():
        with at(f"{place}.{key}"):
            word = value.strip().lower() if isinstance(value, str) else value
            if key == "interval" or (key, word) == ("credit_limit", "unlimited"):
                settings[key] = word
            elif key == "price":
                settings[key] = usd(value)
            elif key in ("credit", "rollover_cap", "credit_limit"):
                settings[key] = amounts.of_credit(value)
            elif key == "budgets" and isinstance(value, list):
                settings[key] = [_budget(budget, amounts) for budget in value]
            elif key != "name" and isinstance(word, str) and re.fullmatch(r"[0-9]{1,20}", word):
                settings[key] = int(word)
    if amounts.count_in(table.get("credit")):
        settings |= {"credit_name": amounts.name, "credit_value": amounts.value}
    return settings


def _budget(budget: Any, amounts: Amounts) -> Any:
    has_limit = isinstance(budget, Mapping) and "limit" in budget
    return {**budget, "limit": amounts.of_credit(budget["limit"])} if has_limit else budget
