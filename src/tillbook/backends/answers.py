"""Reading a server's answer, which may come from a later release than this one."""

from contextlib import suppress
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from tillbook.engine.operation import result_type


def read_answer(operation: type, answer: msgspec.Raw) -> Any:
    try:
        return _decoder(operation).decode(answer)
    except msgspec.ValidationError:
        return _known_part(msgspec.json.decode(answer), result_type(operation))


@cache
def _decoder(operation: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(result_type(operation))


def _known_part(value: Any, kind: Any) -> Any:
    """New fields are left out, and a new kind or state stays text."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, kind)
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType, Annotated):
        if isinstance(value, str):
            return value
        return _known_part(value, parts[0])
    if origin in (list, tuple):
        return origin(_known_part(item, parts[0]) for item in value)
    if origin is Literal or issubclass(origin, str):
        return value
    if issubclass(origin, msgspec.Struct) and isinstance(value, dict):
        fields = (field for field in msgspec.structs.fields(kind) if field.encode_name in value)
        return origin(**{field.name: _known_part(value[field.encode_name], field.type) for field in fields})
    return msgspec.convert(value, kind)
