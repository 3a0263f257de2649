"""Measuring a file of requests. Gemini never gives an upload back, so that is done on its way to the provider."""

import re
from codecs import BOM_UTF8
from typing import IO

from tillbook.batch_jobs.inputs import Check, Tally
from tillbook.batch_jobs.records import INPUT_FILES, Input, InputFile, fingerprint_of
from tillbook.engine import Services
from tillbook.providers.batches.apis import APIS
from tillbook.providers.batches.reading import OF_A_REQUEST, lines_in
from tillbook.providers.endpoints.endpoint import Dialect
from tillbook.providers.forms import File

_GEMINI_REQUEST = re.compile(rb'\s*\{\s*(?:"key"\s*:\s*(?:"(?:[^"\\]|\\.)*"|\d+)\s*,\s*)?"request"\s*:\s*\{')
_CONTENT = re.compile(rb'"contents?"\s*:\s*[{[]')
_START = 4096


def has_gemini_requests(file: IO[bytes]) -> bool:
    """Say whether a file begins as a batch's input does. An upload to Gemini states no purpose."""
    file.seek(0)
    start = file.read(_START).removeprefix(BOM_UTF8)
    return bool(_GEMINI_REQUEST.match(start) and _CONTENT.search(start + file.readline(2**20)))


async def measure(
    services: Services, provider: str, dialect: Dialect, file: IO[bytes], check: Check | None, copy: File | None = None
) -> Input:
    """Measure and check each request. Given a copy, write each request to it with its output limit."""
    tally = Tally(provider, APIS[dialect], await services.prices(), check)
    await tally.read(lines_in(file, OF_A_REQUEST, is_sent_as_it_is=copy is None), copy, b"\n")
    if copy is not None:
        copy.write(b"\n")
    return tally.input()


async def remember(services: Services, account: str, provider: str, file_id: str, input: Input | None) -> bool:
    """Store a file's measure, or only note an id. Return whether the id is new."""
    measured = InputFile(account, str(fingerprint_of(provider, file_id)), input, services.now())
    return await services.database.insert(INPUT_FILES, measured)
