"""A month in the life of an invented service, for the demo. The same commands book it as would book a real one."""

import asyncio
import json
import random
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from tillbook.errors import TillbookError
from tillbook.ledger.async_ledger import AsyncLedger
from tillbook.money.amounts import usd
from tillbook.pricing.usage import Usage
from tillbook.rules.records import Charge

DAYS = 30
CUSTOMER, CREATOR = "harbor-labs", "quill-studio"

_CALLS_A_DAY = {CUSTOMER: 22, "orchard-ai": 15, "kestrel-support": 10, "atelier-nord": 7, CREATOR: 4, "side-project": 2}
_MODELS = {
    "anthropic/claude-sonnet-4-5": 5,
    "openai/gpt-4o": 3,
    "openai/gpt-4o-mini": 4,
    "google/gemini-2.5-pro": 2,
    "example/small-2": 2,
}


class _Story:
    def __init__(self, database: Path, config: dict[str, Any], end: datetime) -> None:
        self._now = self._start = end - timedelta(days=DAYS)
        self._folder, self._chance = database.parent, random.Random(7)
        self._keys: dict[str, list[str]] = {}
        self.ledger = AsyncLedger(database, config=config, clock=lambda: self._now, background=False)

    async def tell(self) -> None:
        await self._open_accounts()
        calls: list[Charge] = []
        for day in range(1, DAYS + 1):
            self._now = self._start + timedelta(days=day, minutes=-10)
            busy = (0.6 + day / DAYS) * (0.45 if self._now.weekday() > 4 else 1)
            accounts = [
                id
                for id, usual in _CALLS_A_DAY.items()
                for _ in range(round(usual * busy * self._chance.uniform(0.7, 1.3)))
            ]
            calls += await asyncio.gather(*(self._call(account) for account in accounts))
            if day in (12, 24):
                await self.ledger.record_payment(CUSTOMER, usd(50), payment_id=f"wire-{day}")
                await self.ledger.refund(calls[-9].id, reason="the answer was cut off", actor="support")
        await self.ledger.pay_out(CREATOR, usd(2), method="credit")
        await self._leave_work_for_a_person(calls)
        await self.ledger.audit()

    async def _open_accounts(self) -> None:
        ledger = self.ledger
        (rates := self._folder / "rates.csv").write_text(f"date,currency,per_usd\n{self._now:%F},EUR,0.92\n")
        await ledger.update_rates(rates)
        await self._update_prices(input_mtok=1, output_mtok=5)
        for account, usual in _CALLS_A_DAY.items():
            await ledger.create_account(account)
            self._keys[account] = [
                (await ledger.create_key(account, name=name)).id for name in ("Production", "Staging")
            ]
            if usual > 2:
                await ledger.record_payment(account, usd(usual * 8), payment_id=f"wire-{account}")
        await ledger.set_currency("atelier-nord", "EUR")
        await ledger.set_markup("orchard-ai", 1200)
        await ledger.set_allowance("side-project", usd(3))
        await ledger.grant(
            CUSTOMER, usd(40), reason="launch offer", expires_at=self._now + timedelta(days=50), draw_order=1
        )
        await ledger.set_listing("essay-coach", owner=CREATOR, markup_bps=2500)
        await ledger.set_budget("harbor-monthly", account=CUSTOMER, limit=usd(400), window="month")

    async def _update_prices(self, **prices: float) -> None:
        """Of an invented provider, so that the story holds whatever the installed catalog says."""
        model = {"id": "small-2", "match": {"equals": "small-2"}, "prices": prices}
        catalog = self._folder / "prices.json"
        catalog.write_text(json.dumps([{"id": "example", "name": "Example", "api_pattern": "", "models": [model]}]))
        await self.ledger.update_prices(file=catalog)

    async def _call(self, account: str) -> Charge:
        chance = self._chance
        prompt = int(chance.lognormvariate(11.2, 0.5))
        return await self.ledger.record(
            account,
            model=chance.choices(list(_MODELS), list(_MODELS.values()))[0],
            usage=Usage(input_tokens=prompt, cache_read_tokens=prompt // 3, output_tokens=chance.randint(2000, 12_000)),
            provider_request_id=f"resp_{chance.getrandbits(64):016x}",
            request_id=f"req_{chance.getrandbits(48):012x}",
            key_id=chance.choices(self._keys[account], (9, 1))[0],
            user=f"u_{chance.randint(1, 12)}",
            feature=chance.choice(("chat", "search", "summaries")),
            at=self._now - timedelta(seconds=chance.randrange(3 * 3600)),
            app="essay-coach" if account == "orchard-ai" else None,
        )

    async def _leave_work_for_a_person(self, calls: list[Charge]) -> None:
        ledger, report = self.ledger, self._folder / "usage.csv"
        ours = [call for call in calls if call.model == "openai/gpt-4o" and call.usage]
        extra = {3: 1500, 17: -900, 40: 1_400_000}
        rows = [
            f"{call.provider_request_id},{call.usage.output_tokens + extra.get(n, 0)}"
            for n, call in enumerate(ours)
            if call.usage
        ]
        report.write_text("\n".join(["provider_request_id,output_tokens", *rows]))
        await ledger.reconcile("openai", file=report)

        await self._update_prices(input_mtok=1.2, output_mtok=12.5)

        hold = await ledger.reserve("kestrel-support", model="openai/gpt-4o", input_tokens=9000)
        await ledger.release(hold.id)
        with suppress(TillbookError):
            await ledger.settle(hold.id, usage=Usage(input_tokens=9000, output_tokens=700))
        await ledger.reserve(CUSTOMER, model="anthropic/claude-sonnet-4-5", input_tokens=40_000, ttl=26 * 3600)


async def fill(database: Path, config: dict[str, Any], end: datetime) -> None:
    story = _Story(database, config, end)
    async with story.ledger:
        await story.tell()
