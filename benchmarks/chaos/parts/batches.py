"""Customers' batches through the proxy. Each result that the provider served must be billed once, at batch rates."""

import asyncio
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import aiohttp

from benchmarks.chaos.parts.part import CREDIT, Part
from benchmarks.chaos.provider import Provider
from benchmarks.chaos.record import read
from benchmarks.chaos.servers import SERVERS, Servers
from benchmarks.chaos.waiting import insist
from tests.proxy.formats import PROMPT
from tillbook import AsyncLedger, BatchJob, InvalidRequest, Unavailable

MODELS = {"openai": "gpt-4o", "anthropic": "claude-haiku-4-5"}
RATES = {"openai": (1.25, 5), "anthropic": (0.5, 2.5)}
"""The providers' own batch rates for a token in and a token out, in µ$."""
PATHS = {"openai": "/proxy/openai/v1/batches", "anthropic": "/proxy/anthropic/v1/messages/batches"}

_USUAL_SIZE, _SIZE_IN_AN_AMBUSH = 250, 800
_LOSE_AN_ANSWER_EVERY = 5

_CHARGES = "select account, amount from charges where account = any($1)"
_STANDING = "select id, balance, held from accounts where id = any($1)"


@dataclass
class Customer:
    """An account that sends one batch. If an answer is lost, the provider may get it twice."""

    account: str
    provider: str
    headers: dict[str, str]


class Batches(Part):
    events = ("batches", "results", "submissions with no answer", "kills with a batch half billed")

    def __init__(self, servers: Servers, provider: Provider) -> None:
        super().__init__(servers)
        self.customers: list[Customer] = []
        """Those whose batches the provider has."""
        self._provider, self._numbers = provider.batches, count()

    async def play(self, size: int) -> None:
        await asyncio.gather(*(self._send_a_usual_one() for _ in range(size)))

    async def ambush(self, number: int) -> None:
        """Kill a server between two commits of a batch's results. The customer then asks another."""
        customer = await self._submit(_SIZE_IN_AN_AMBUSH)
        await self._link(customer)
        self._end(customer)
        watcher = self._servers.ledgers[number - 1]
        async with asyncio.TaskGroup() as tasks:
            asking = tasks.create_task(self._ask(customer, number))
            while not (asking.done() or _is_half_billed(await insist(partial(_open_jobs, watcher, customer)))):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            self._servers.kill(number)
            asking.cancel()
        jobs = await insist(partial(_open_jobs, watcher, customer))
        self.happened["kills with a batch half billed"] += _is_half_billed(jobs)
        await self._ask(customer, number)

    async def differences(self, url: str) -> list[str]:
        for customer in self.customers:
            await self._link(customer)
            await self._ask(customer, random.randrange(SERVERS))
        charges, standing = await read(url, [customer.account for customer in self.customers], _CHARGES, _STANDING)
        billed, balances, found = defaultdict[str, Counter[int]](Counter), {row[0]: row[1:] for row in standing}, []
        for account, amount in charges:
            billed[account][amount] += 1
        for customer in self.customers:
            served, own = Counter(self._prices(customer)), billed[customer.account]
            if served != own:
                unbilled, wrong = (served - own).total(), (own - served).total()
                found.append(f"{customer.account} has {unbilled} results unbilled, and {wrong} charges for none")
            # A submission that never reached the provider keeps its hold for longer than a run lasts.
            jobs = await insist(partial(_open_jobs, self._servers.any, customer))
            due = CREDIT - sum(served.elements()), sum(job.held for job in jobs if job.state == "unconfirmed")
            if balances.get(customer.account) != due:
                found.append(f"{customer.account} has and holds {balances.get(customer.account)}, and not {due}")
        self.happened["results"] = len(charges)
        return found

    async def _send_a_usual_one(self) -> None:
        """Half of the customers ask two servers at once. The others leave their batch to the servers' jobs."""
        customer = await self._submit(random.randrange(2, _USUAL_SIZE))
        self._end(customer)
        if random.getrandbits(1):
            await self._link(customer)
            await asyncio.gather(*(self._ask(customer, number) for number in random.sample(range(SERVERS), 2)))

    async def _submit(self, size: int) -> Customer:
        number = next(self._numbers)
        await self._open_account(account := f"batcher-{number}")
        customer = Customer(account, list(MODELS)[number % 2], await self._new_key(account))
        customer.headers["anthropic-version"] = "2023-06-01"
        body = {"model": MODELS[customer.provider], "max_tokens": 2 * size}
        body["messages"] = [{"role": "user", "content": "What is in the till?"}]
        ids = [f"{account}_{index}" for index in range(size)]
        if customer.provider == "openai":
            endpoint = "/v1/chat/completions"
            lines = [json.dumps({"custom_id": id, "method": "POST", "url": endpoint, "body": body}) for id in ids]
            file = await insist(partial(self._upload, customer, "\n".join(lines)))
            batch: dict[str, Any] = {"input_file_id": file, "endpoint": endpoint, "completion_window": "24h"}
        else:
            batch = {"requests": [{"custom_id": id, "params": body} for id in ids]}
        if number % _LOSE_AN_ANSWER_EVERY == 0:
            self._provider.next_submission = "lose answer"
        await insist(partial(self._post, customer, batch))
        self.customers.append(customer)
        self.happened["batches"] += 1
        return customer

    async def _upload(self, customer: Customer, lines: str) -> str:
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", lines.encode(), filename="requests.jsonl")
        file, _ = await self._request(customer, "POST", "/proxy/openai/v1/files", data=form)
        return str(file["id"])

    async def _post(self, customer: Customer, batch: dict[str, Any]) -> None:
        try:
            await self._request(customer, "POST", PATHS[customer.provider], json=batch)
        except Unavailable:
            if not self._at_provider(customer):
                raise
            self.happened["submissions with no answer"] += 1

    async def _request(self, customer: Customer, method: str, path: str, **options: Any) -> Any:
        return await self._servers.request(random.randrange(SERVERS), method, path, headers=customer.headers, **options)

    def _end(self, customer: Customer) -> None:
        """The last request fails, and is free. The others' answers differ in length, so each has its own price."""
        for batch in self._at_provider(customer):
            if not batch.outcome:
                self._provider.end(batch, served=len(batch.requests) - 1, change=partial(_lengthened, count(2, 2)))

    def _prices(self, customer: Customer) -> list[int]:
        prompt, output = RATES[customer.provider]
        lengths = (2 * (index + 1) for batch in self._at_provider(customer) for index in range(batch.served))
        return [int(PROMPT * prompt + length * output) for length in lengths]

    async def _link(self, customer: Customer) -> None:
        """Do as the runbook tells an operator: say which batch a submission with no answer has made."""
        ledger = self._servers.any
        for batch in self._at_provider(customer):
            jobs = await insist(partial(_open_jobs, ledger, customer))
            unconfirmed = [job for job in jobs if job.state == "unconfirmed"]
            with suppress(InvalidRequest):  # The batch is known already.
                for job in unconfirmed[:1]:
                    await insist(partial(ledger.link_batch, job.id, batch.id))

    async def _ask(self, customer: Customer, number: int) -> None:
        """The proxy bills a batch before it says that it has ended."""
        self._end(customer)
        for batch in self._at_provider(customer):
            path = f"{PATHS[customer.provider]}/{batch.id}"
            await insist(partial(self._servers.request, number, "GET", path, headers=customer.headers))

    def _at_provider(self, customer: Customer) -> list[Any]:
        first_id = f"{customer.account}_0"
        return [batch for batch in self._provider.batches.values() if batch.requests[0]["custom_id"] == first_id]


async def _open_jobs(ledger: AsyncLedger, customer: Customer) -> list[BatchJob]:
    return [job async for job in ledger.batch_jobs(customer.account)]


def _is_half_billed(jobs: list[BatchJob]) -> bool:
    return any(0 < job.results < job.requests - 1 for job in jobs)


def _lengthened(lengths: Iterator[int], answer: dict[str, Any]) -> dict[str, Any]:
    output = next(lengths)
    if "choices" in answer:
        return answer | {"usage": {"prompt_tokens": PROMPT, "completion_tokens": output}}
    return answer | {"usage": {"input_tokens": PROMPT, "output_tokens": output}}
