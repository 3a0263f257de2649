"""Reading a server's answer, which may come from a later release than this one."""

from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

_decoder = cache(msgspec.json.Decoder)


def read_answer(answer: msgspec.Raw, kind: Any) -> Any:
    """Decode an answer. A part that does not fit loses its unknown fields, and an unknown state stays text.

    Going field by field takes over ten times as long, so it is only done for such a part.
    """
    try:
        return _decoder(kind).decode(answer)
    except msgspec.ValidationError:
        origin, parts = get_origin(kind) or kind, get_args(kind)
        if origin in (Union, UnionType, Annotated) and not bytes(answer).startswith(b'"'):
            return read_answer(answer, parts[0])
        if origin in (Union, UnionType, Annotated, Literal) or issubclass(origin, str):
            return msgspec.json.decode(answer)
        if origin in (list, tuple):
            return origin(read_answer(item, parts[0]) for item in _decoder(list[msgspec.Raw]).decode(answer))
        if not issubclass(origin, msgspec.Struct):
            raise
        given = _decoder(dict[str, msgspec.Raw]).decode(answer)
        fields = (field for field in msgspec.structs.fields(kind) if field.encode_name in given)
        return origin(**{field.name: read_answer(given[field.encode_name], field.type) for field in fields})
