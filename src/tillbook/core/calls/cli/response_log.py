"""Reading a JSON Lines file of responses: what each row asks to be recorded, and the key that books it once."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b
from typing import Any, BinaryIO

import msgspec

from tillbook.backends.arguments import take_used
from tillbook.core.calls.records.calls import Labelled
from tillbook.errors import InvalidRequest
from tillbook.providers import odd_json
from tillbook.providers.batches.apis import api_of_result
from tillbook.providers.wire import Json

MAX_ROW_BYTES = 64 * 1024 * 1024

_JSON_ARRAY = re.compile(rb"\[\s*(?:[{\]]|$)")
_ROW_FIELDS = ("provider", "model", "service_tier", "at", *Labelled.__struct_fields__)


def numbered_lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield each line with its number. A line over the limit is cut short, and the rest of it is skipped."""
    is_at_top = True
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES + 1), b""), 1):
        if is_at_top and (start := line.removeprefix(codecs.BOM_UTF8).strip()):
            is_at_top = False
            if _JSON_ARRAY.match(start):
                raise InvalidRequest(
                    "The file is a JSON array, so nothing was booked. "
                    "Save it as JSON Lines, with one object on each line: `jq -c '.[]'` does that."
                )
        tail = line
        while len(tail) > MAX_ROW_BYTES and not tail.endswith(b"\n"):
            tail = file.readline(MAX_ROW_BYTES + 1)
        yield number, line


class ResponseLog:
    def __init__(self, defaults: dict[str, Any]) -> None:
        self._defaults = {name: value for name, value in defaults.items() if value is not None}
        self._times_seen: Counter[bytes] = Counter()

    def arguments(self, line: bytes) -> dict[str, Any] | None:
        """Turn a row into arguments of `record`. Return `None` for a batch request that failed, and so cost nothing."""
        row = _decode(line)
        given = _unwrap(row)
        if given is None:
            return None
        arguments = self._defaults | given
        if "provider" not in arguments and "model" not in arguments:
            raise InvalidRequest('The row names no provider; pass --provider, or write {"provider": …, "response": …}.')
        if isinstance(arguments.get("at"), str):
            with suppress(ValueError):  # `record` says what is wrong with any other text.
                arguments["at"] = datetime.fromisoformat(arguments["at"])
        used = take_used(arguments)
        arguments |= msgspec.structs.asdict(used)
        if used.provider_request_id is None:
            content = blake2b(json.dumps(row, sort_keys=True).encode(), digest_size=16).digest()
            self._times_seen[content] += 1
            arguments["idempotency_key"] = f"row:{content.hex()}:{self._times_seen[content]}"
        return arguments


def _decode(line: bytes) -> Json:
    if len(line) > MAX_ROW_BYTES:
        raise InvalidRequest("The row is over the limit of 64 MiB.")
    try:
        row = odd_json.loads(line.decode("utf-8-sig").rstrip())
    except UnicodeDecodeError:
        raise InvalidRequest("The row is not UTF-8 text; save the file as UTF-8.") from None
    except ValueError as error:
        problem = str(error).replace("line 1 ", "")
        raise InvalidRequest(f"The row is not JSON ({problem}); each line must be one whole object.") from None
    if not isinstance(row, dict):
        what = "a JSON array, not a JSON object" if isinstance(row, list) else "not a JSON object"
        raise InvalidRequest(f"The row is {what}; each line must be one whole object.")
    return row


def _unwrap(row: Json) -> dict[str, Any] | None:
    """Find the response in one of our own rows, in a provider's batch result, or as the whole row."""
    if "provider" not in row and (batch := api_of_result(row)):
        id = row.get("custom_id") or row.get("key")
        return None if batch.answer_in(row) is None else {"response": row, "request_id": id and str(id)}
    if "response" in row:
        return {"response": row["response"] or {}} | {name: row[name] for name in _ROW_FIELDS if row.get(name)}
    return {"response": row}
