"""Fetching new list prices from a file or a download, in the format of genai-prices."""

import asyncio
from pathlib import Path

from tillbook.config.services import DataSource
from tillbook.engine.price_books import Catalog
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.outside import call
from tillbook.providers import catalog


def text_of(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            return stream.read(catalog.MAX_LENGTH + 1)
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InvalidRequest(f"Cannot read {file}: {cause}.", field="file") from None


async def fetch(source: DataSource) -> Catalog:
    if source.file:
        file = Path(source.file)
        return file.name, await asyncio.to_thread(lambda: catalog.parse(text_of(file)))
    try:
        answer = await call("The price feed", "GET", source.url or catalog.FEED_URL)
        if not answer.is_ok:
            raise Refusal(f"The price feed answered {answer.status}.")
        return "the price feed", await asyncio.to_thread(catalog.parse, answer.body)
    except (Outage, Refusal, InvalidRequest) as error:
        raise Unavailable(f"The prices were not updated. {error}") from None
