"""Building a command from a caller's arguments, with errors that name the field and its limit."""

import re
from typing import Any, TypeVar, get_args

import msgspec

from tillbook.errors import InvalidRequest

T = TypeVar("T", bound=msgspec.Struct)

_ABOUT_A_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*?)`(?: - at `\$\.([^`]*)`)?", re.S)


def validated(kind: type[T], /, **fields: object) -> T:
    """`None` stands for an argument that was left out."""
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        value = msgspec.convert(given, kind)
        msgspec.json.encode(value)
    except msgspec.ValidationError as error:
        raise _explained(kind, given, str(error)) from None
    except UnicodeEncodeError:
        raise InvalidRequest("Text must be valid Unicode; this has a lone surrogate.") from None
    except OverflowError:
        raise InvalidRequest("A time is out of range.") from None
    return value


def _explained(kind: type[msgspec.Struct], given: dict[str, object], problem: str) -> InvalidRequest:
    if named := _ABOUT_A_FIELD.fullmatch(problem):
        return _about_a_field(*named.groups())
    fault, _, path = problem.rpartition(" - at ")
    path = path.rpartition("`$.")[2].removesuffix("`")
    field = re.split(r"\W", path)[0]
    expected = _description({f.encode_name: f.type for f in msgspec.structs.fields(kind)}.get(field))
    if expected is None or path.startswith(f"{field}."):
        return InvalidRequest(f"{path} is not valid: {fault}.", field=field)
    value = given[field]
    shown = f"; got {value!r:.60}" if field not in ("metadata", "key") and _is_plain(value) else ""
    return InvalidRequest(f"{field} must be {expected}{shown}.", field=field)


def _about_a_field(what: str, name: str, inside: str | None) -> InvalidRequest:
    field = f"{inside}.{name:.60}" if inside else f"{name:.60}"
    verdict = "is required" if what == "missing required" else f"is not a known {'field' if inside else 'argument'}"
    return InvalidRequest(f"{field} {verdict}.", field=field)


def _is_plain(value: object) -> bool:
    """Whether printing it is quick, and cannot fail."""
    return value.bit_length() <= 128 if isinstance(value, int) else not isinstance(value, dict | list)


def _description(annotation: Any) -> str | None:
    found = (part.description if isinstance(part, msgspec.Meta) else _description(part) for part in _parts(annotation))
    return next(filter(None, found), None)


def _parts(annotation: Any) -> tuple[Any, ...]:
    """Outermost constraints first."""
    return get_args(annotation)[::-1] if hasattr(annotation, "__metadata__") else get_args(annotation)
