"""Accounting for each field of a provider's usage, so that nothing that it bills is passed over in silence."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from tillbook.pricing.price import OtherModel
from tillbook.pricing.usage import Usage
from tillbook.providers.odd_json import DEEPEST
from tillbook.providers.wire import Json, Reading, part

SHORT_OF_TOTAL = "a total that is more than its parts"

_MOST_OTHER_MODELS = 32
_QUOTED_COUNT = re.compile(r"\d+(\.\d+)?", re.ASCII)
_PLAIN_NAME = re.compile(r"[\w.-]{1,60}", re.ASCII)


class Role(Enum):
    PRICED = "The reader turns the field into a count, or into a term of the price."
    PART = "The field repeats, sums or breaks down a field that is priced."
    FREE = "The provider does not bill for the field."
    UNPRICED = "The provider may bill for the field, and no unit fits it. It marks a charge as an unknown one does."


Fields = Mapping[str, "Role | Fields"]

_ACCOUNTED_FOR = (Role.PRICED, Role.PART, Role.FREE)


def fields(
    *, priced: str = "", parts: str = "", free: str = "", unpriced: str = "", **nested: Fields
) -> dict[str, Role | Fields]:
    """Make a table from names that are separated by spaces. A nested table is for an object or a list of objects."""
    roles = {Role.PRICED: priced, Role.PART: parts, Role.FREE: free, Role.UNPRICED: unpriced}
    return {**{name: role for role, names in roles.items() for name in names.split()}, **nested}


def reading_of(body: Json, counts: dict[str, int], known: Fields) -> Reading:
    """Start the reading of an answer that has its model, tier, id and usage under the usual names."""
    return Reading(
        counts=counts,
        served_model=body.get("model"),
        service_tier=body.get("service_tier"),
        provider_request_id=body.get("id"),
        unrated=tuple(unknown_counts(part(body, "usage"), known)),
    )


def unknown_counts(usage: Json, known: Fields, path: str = "usage") -> list[str]:
    """Return the path of each field that holds a number above zero and that the table does not account for."""
    unknown = []
    for name, value in usage.items():
        if not value or (role := known.get(name)) in _ACCOUNTED_FOR:
            continue
        if isinstance(role, dict) and isinstance(value, (dict, list)):
            for inner in value if isinstance(value, list) else (value,):
                if isinstance(inner, dict):
                    unknown += unknown_counts(inner, role, f"{path}.{name}")
        elif _holds_a_count(value):
            unknown.append(f"{path}.{plain(name)}")
    return unknown


def plain(name: object) -> str:
    """Return a provider's name for something, unless it is unfit to be shown in a review item."""
    return name if isinstance(name, str) and _PLAIN_NAME.fullmatch(name) else "(an odd name)"


def other_models(used: Iterable[tuple[str, Mapping[str, int]]]) -> tuple[OtherModel, ...]:
    """Keep the model calls apart while they are few, since each prompt's own length picks its rates."""
    calls = [(model, counts) for model, counts in used if any(counts.values())]
    if len(calls) > _MOST_OTHER_MODELS:
        by_model: dict[str, Any] = {}
        for model, counts in calls:
            by_model[model] = added(by_model.get(model), counts)
        calls = list(by_model.items())
    return tuple(OtherModel(model, Usage.reported(counts)) for model, counts in calls)


def added(earlier: Any, later: Any) -> Any:
    """Add up two reports of usage, field by field. Lists are joined, and the later label replaces the earlier."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {name: added(earlier.get(name), value) for name, value in later.items()}
    if type(earlier) is type(later) and type(later) in (int, list):
        return earlier + later
    return earlier if later is None else later


def _holds_a_count(value: object, depth: int = 0) -> bool:
    if isinstance(value, (dict, list)):
        inner = value.values() if isinstance(value, dict) else value
        return depth > DEEPEST or any(_holds_a_count(item, depth + 1) for item in inner)
    if isinstance(value, str):
        return bool(_QUOTED_COUNT.fullmatch(value)) and float(value) > 0
    return isinstance(value, (int, float)) and not isinstance(value, bool) and value > 0
