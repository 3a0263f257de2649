"""Real responses, against the list prices that came with them."""

import asyncio
from decimal import Decimal

import genai_prices
import pytest
from typer.testing import CliRunner

from tests.support import NOON, RECORDED, recorded_responses
from tillbook import AsyncLedger, usd
from tillbook.cli.main import app


def listed_in_november(row):
    usage = genai_prices.extract_usage(row["response"], provider_id="google")
    price = usage.calc_price(genai_request_timestamp=NOON.replace(month=11))
    return price.total_price * 1_000_000


def assert_at_list_price(rows, charges):
    assert len(rows) == 675
    for row, charge in zip(rows, charges, strict=True):
        exact = Decimal(row["list_price_usd"]) * 1_000_000
        if "search-preview" in charge.model:
            exact += 25_000  # The catalog leaves out the fee for the search.
        if "gpt-4o-audio-preview" in charge.model:  # The catalog prices audio as text.
            exact += charge.usage.input_audio_tokens * (40 - Decimal("2.5")) + charge.usage.output_audio_tokens * 70
        if charge.region == "vertex":  # The catalog has the Gemini API's prices, which were Vertex's until December.
            exact = listed_in_november(row)
        if 0 < exact < 1:
            assert charge.cost == 1, row
        else:
            assert abs(charge.cost - exact) <= len(charge.lines) / 2, row


@pytest.mark.sqlite_is_enough
def test_record_books_each_response_once(ledger, url):
    rows = recorded_responses()
    command = ["--database", url, "record", "acme", str(RECORDED), "--at", NOON.isoformat()]
    assert CliRunner().invoke(app, command).stdout.startswith("Booked 675 for")
    assert CliRunner().invoke(app, command).stdout == "Booked 0 for $0.00, 675 already booked.\n"
    charges = list(ledger.charges("acme"))
    assert_at_list_price(rows, charges)
    assert ledger.balance("acme").balance == -sum(charge.amount for charge in charges)


@pytest.mark.sqlite_is_enough
def test_each_response_is_reserved_and_settled(ledger, url, clock):
    rows = recorded_responses()
    ledger.grant("acme", usd("1000"), reason="top-up")

    async def call(ledger, provider, response):
        model = f"{provider}/{response.get('model') or response['modelVersion']}"
        hold = await ledger.reserve("acme", model=model, input_tokens=1_000, max_output_tokens=1_000)
        return await ledger.settle(hold.id, response=response)

    async def all_calls():
        async with AsyncLedger(url, clock=clock, background=False) as ledger:
            return await asyncio.gather(*(call(ledger, row["provider"], row["response"]) for row in rows))

    charges = asyncio.run(all_calls())
    assert_at_list_price(rows, charges)
    assert ledger.balance("acme").available == usd("1000") - sum(charge.amount for charge in charges)
