"""A form, as `form.html` draws it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Literal, NamedTuple

from tillbook.errors import InvalidRequest

_WHOLE_NUMBER = re.compile(r"[0-9]{1,13}|[0-9]{1,3}([, ][0-9]{3}){1,4}")
_SHELL_ADVICE = re.compile(r"(?:; |(?<=\.) )(?:[^.;`]|`[^`]*`)*?`tillbook [^`]*`(?:[^.`]|`[^`]*`)*\.?")


class Field(NamedTuple):
    name: str
    label: str
    kind: Literal["text", "money", "number", "date", "email", "lines", "choice", "flag", "file", "hidden"] = "text"
    hint: str = ""
    value: str = ""
    """What the field has when the form opens. A flag is ticked by any text."""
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
    is_risky: bool = False
    """Sending it stops a customer, or cannot be undone."""


class Unconfirmed(Exception):
    """An action goes no further until the person has agreed to this form."""

    def __init__(self, form: Form) -> None:
        self.form = form


WINDOWS = {"month": "Each month", "week": "Each week", "day": "Each day"}
REASON = Field("reason", "Reason", hint="It stays in the journal. The customer does not see it.")


def whole_number(text: str | None, label: str, field: str | None = None) -> int | None:
    if text and not _WHOLE_NUMBER.fullmatch(text):
        raise InvalidRequest(f"{label} must be a whole number, such as 20 or 100,000.", field=field)
    return int(re.sub("[, ]", "", text)) if text else None


def typed_day(text: str | None, label: str, field: str | None = None) -> date | None:
    if not text:
        return None
    with suppress(ValueError):
        if 1970 <= (day := date.fromisoformat(text)).year < 9000:
            return day
    raise InvalidRequest(f"{label} must be a day, such as 2026-01-31.", field=field)


def markup_bps(text: str) -> int:
    try:
        if 0 <= (percent := Decimal(text.removesuffix("%"))) <= 10_000 and percent == round(percent, 2):
            return int(percent * 100)
    except InvalidOperation:
        pass
    raise InvalidRequest("The markup must be a percentage from 0 to 10000, with at most two decimals.", field="markup")


def without_commands(message: str) -> str:
    """Drop the advice that needs a shell from an error's message."""
    cut = _SHELL_ADVICE.sub("", message)
    return cut if cut == message or cut.endswith(".") else f"{cut}."


def in_labels(message: str, fields: Sequence[Field], at_fault: str | None) -> str:
    """Put a form's labels in place of the API's names in an error's message. Text in quotes is the user's own."""
    labels = {field.name: field.label for field in fields if field.kind != "hidden"}

    def reword(match: re.Match[str]) -> str:
        name = match["name"]
        is_plain_word = name == match[0] and "_" not in name and (name != at_fault or match.start() > 0)
        return f"\u201c{labels[name]}\u201d" if name in labels and not is_plain_word else match[0]

    return re.sub(r"(?<!\w)'[^']*'|`?(?P<name>\w+)=?`?", reword, message)


def optional_amount(default: str) -> Field:
    return Field("amount", "Amount in dollars", "money", f"By default, {default}.", is_optional=True)
