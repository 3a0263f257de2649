"""Leaving the records' bookkeeping fields out of the JSON that callers get."""

from functools import cache
from typing import Any, TypeVar, get_args

from msgspec import UNSET, Struct
from msgspec.structs import FieldInfo, fields, replace

from tillbook.db.records import PRIVATE


def public(value: Any) -> Any:
    """Return a copy that is only fit to be encoded. Its bookkeeping fields are `UNSET`, which msgspec leaves out."""
    if isinstance(value, Struct):
        hidden, nested = _plan(type(value))
        if nested:
            hidden = hidden | {name: public(getattr(value, name)) for name in nested}
        return replace(value, **hidden) if hidden else value
    if isinstance(value, list | tuple):
        return [public(item) for item in value]
    if isinstance(value, dict):
        return {key: public(item) for key, item in value.items()}
    return value


def is_bookkeeping(field: FieldInfo) -> bool:
    return PRIVATE in getattr(field.type, "__metadata__", ())


@cache
def _plan(kind: type[Struct]) -> tuple[dict[str, Any], list[str]]:
    """Return the fields to unset, and the names of the fields that may hold further records with such fields."""
    hidden = {field.name: UNSET for field in fields(kind) if is_bookkeeping(field)}
    return hidden, [field.name for field in fields(kind) if field.name not in hidden and _may_hide(field.type)]


def _may_hide(annotation: Any, inside: tuple[type, ...] = ()) -> bool:
    """Return whether a value of this type can contain a bookkeeping field. A type may contain itself."""
    if parts := get_args(annotation):
        return any(_may_hide(part, inside) for part in parts)
    if isinstance(annotation, type) and issubclass(annotation, Struct) and annotation not in inside:
        return any(is_bookkeeping(f) or _may_hide(f.type, (*inside, annotation)) for f in fields(annotation))
    return isinstance(annotation, TypeVar)
