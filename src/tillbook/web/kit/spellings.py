"""How each type of value is written into a form, and read back from what a person typed."""

from collections.abc import Callable
from datetime import datetime, time
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import MAX_AMOUNT, format_usd, usd
from tillbook.web.kit.formats import ZONE
from tillbook.web.kit.forms import markup_bps, typed_day, whole_number


class Spelling(NamedTuple):
    kind: Literal["text", "money", "number", "date", "email", "lines", "flag"] = "text"
    write: Callable[[Any], str] = str
    read: Callable[[str], Any] = str
    empty: Any = None
    """The value of a field that is left empty."""


def in_dollars(amount: int) -> str:
    return format_usd(amount).replace("$", "").removesuffix(".00")


def dollars(least: int = 0, most: int = MAX_AMOUNT, empty: int | None = None) -> Spelling:
    """Spell an amount. Its range is checked here because an operation's refusal speaks of micro-dollars."""

    def read(text: str) -> int:
        if (amount := usd(text)) < least:
            raise InvalidRequest(f"It must be {'above' if least else 'at least'} $0.00.")
        if amount > most:
            raise InvalidRequest(f"It must be at most {format_usd(most)}.")
        return amount

    return Spelling("text" if least < 0 else "money", in_dollars, read, empty)


def _whole(text: str) -> int:
    number = whole_number(text.removeprefix("-").removesuffix("%").strip() or text, "It") or 0
    return -number if text.startswith("-") else number


def _start_of_day(text: str) -> datetime | None:
    day = typed_day(text, "It")
    return datetime.combine(day, time(), ZONE.get()) if day else None


def _json_object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise InvalidRequest('It must be a JSON object, such as {"crm": "A-17"}.') from None


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


TEXT, EMAIL = Spelling(), Spelling("email")
DOLLARS, POSITIVE_DOLLARS = dollars(), dollars(least=1)
CREDIT_LIMIT = Spelling(
    write=lambda limit: limit if limit == "unlimited" else in_dollars(limit),
    read=lambda text: "unlimited" if text.lower() == "unlimited" else DOLLARS.read(text),
    empty=0,
)
NUMBER = Spelling("number", "{:,}".format, _whole)
FLAG = Spelling("flag", lambda is_set: "yes" * is_set, bool, False)
DAY = Spelling("date", lambda at: at.astimezone(ZONE.get()).date().isoformat(), _start_of_day)
MARKUP = Spelling("money", lambda bps: str(Decimal(bps) / 100), markup_bps)
MODELS = Spelling("lines", "\n".join, lambda text: tuple(_words(text)) or None)
PERCENTAGES = Spelling(
    write=lambda percentages: ", ".join(map(str, percentages)),
    read=lambda text: tuple(map(_whole, _words(text.replace("%", " ")))),
    empty=(),
)
JSON_OBJECT = Spelling("lines", lambda value: msgspec.json.format(msgspec.json.encode(value)).decode(), _json_object)
