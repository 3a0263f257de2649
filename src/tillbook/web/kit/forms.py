"""A form, as `form.html` draws it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple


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


def optional_amount(default: str) -> Field:
    return Field("amount", "Amount in dollars", "money", f"By default, {default}.", is_optional=True)
