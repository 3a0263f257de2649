"""A form, as `form.html` draws it."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from tillbook.errors import InvalidRequest

_WHOLE_NUMBER = re.compile(r"[0-9]{1,13}|[0-9]{1,3}([, ][0-9]{3}){1,4}")


class Field(NamedTuple):
    name: str
    label: str
    kind: Literal["text", "money", "date", "email", "lines", "choice", "hidden"] = "text"
    hint: str = ""
    value: str = ""
    is_optional: bool = False
    choices: Mapping[str, str] = {}
    """The values that can be chosen, each with its label."""


class Form(NamedTuple):
    title: str
    about: str
    fields: Sequence[Field]
    button: str
    back: str
    facts: Sequence[tuple[str, str]] = ()
    """The figures to check before sending it, each with its name."""
    back_label: str = "Cancel"


WINDOWS = {"month": "Each month", "week": "Each week", "day": "Each day"}
REASON = Field("reason", "Reason", hint="It stays in the journal. The customer does not see it.")


def whole_number(text: str | None, label: str, field: str | None = None) -> int | None:
    if text and not _WHOLE_NUMBER.fullmatch(text):
        raise InvalidRequest(f"{label} must be a whole number, such as 20 or 100,000.", field=field)
    return int(re.sub("[, ]", "", text)) if text else None


def optional_amount(default: str) -> Field:
    return Field("amount", "Amount in dollars", "money", f"By default, {default}.", is_optional=True)
