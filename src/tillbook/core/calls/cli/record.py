"""`tillbook record`: bill a file of responses that were already served."""

import asyncio
import codecs
import os
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, BinaryIO

import msgspec
import typer

from tillbook.cli.common import AccountId, time_option
from tillbook.cli.shell import Shell, Verbs
from tillbook.client.async_ledger import AsyncLedger
from tillbook.core.calls.cli.response_log import ResponseLog, numbered_lines
from tillbook.errors import IdempotencyConflict, InvalidRequest, NotFound, UnknownModel
from tillbook.money.amounts import format_usd

app = Verbs()

_ROWS_IN_FLIGHT = 1000
_ERRORS_KEPT = 1000


class Summary(msgspec.Struct):
    booked: int = 0
    amount: int = 0
    already_booked: int = 0
    not_served: int = 0
    failed: int = 0
    errors: list[dict[str, object]] = []

    def __str__(self) -> str:
        others = {"already booked": self.already_booked, "not served": self.not_served, "failed": self.failed}
        return (
            f"Booked {self.booked:,} for {format_usd(self.amount)}"
            + "".join(f", {count:,} {state}" for state, count in others.items() if count)
            + "."
        )


@app.verb()
def record(
    shell: Shell,
    account: AccountId,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="JSON Lines, or - for stdin.")],
    provider: Annotated[str | None, typer.Option(help="For rows that name none, such as batch results.")] = None,
    model: Annotated[str | None, typer.Option(help="For responses whose own model has no price.")] = None,
    at: Annotated[datetime | None, time_option("When the calls were made, for their prices.")] = None,
    user: str | None = None,
    feature: str | None = None,
    app: Annotated[str | None, typer.Option(help="The calls are this app's, and carry its markup.")] = None,
) -> None:
    """Bill responses that were already served. Each row is booked once, however often you run this."""
    from rich.console import Console
    from rich.progress import Progress

    log = ResponseLog({"provider": provider, "model": model, "at": at, "user": user, "feature": feature, "app": app})
    target = shell.target
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    async def run() -> Summary:
        # The file can be run again after an outage, so its rows need no spool.
        ledger = AsyncLedger(target.existing(), config=target.config, token=target.token, spool=False, background=False)
        async with ledger:
            await ledger.balance(account)
            with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
                total = os.fstat(file.fileno()).st_size if console.is_terminal else 0
                bar = progress.add_task("Recording", total=total or None)
                recording = _Recording(ledger, account, log, console.print)
                await recording.read(file, lambda size: progress.advance(bar, size))
                return recording.summary

    summary = asyncio.run(run())
    shell.print_result(summary, str(summary))
    if summary.failed:
        raise typer.Exit(1)


class _Recording:
    def __init__(self, ledger: AsyncLedger, account: str, log: ResponseLog, report: Callable[[str], None]) -> None:
        self.summary = Summary()
        self._ledger = ledger
        self._account = account
        self._log = log
        self._report = report

    async def read(self, file: BinaryIO, advance: Callable[[int], None]) -> None:
        """Book the file's rows and report them in order.

        Many rows are in flight at once, so that they share commits.
        """
        in_flight: deque[tuple[int, asyncio.Future[Any]]] = deque()
        try:
            for number, line in numbered_lines(file):
                advance(len(line))
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    in_flight.append((number, self._start(line)))
                if len(in_flight) > _ROWS_IN_FLIGHT:
                    await self._count(*in_flight.popleft())
            while in_flight:
                await self._count(*in_flight.popleft())
        finally:
            await asyncio.gather(*(row for _, row in in_flight), return_exceptions=True)

    def _start(self, line: bytes) -> asyncio.Future[Any]:
        outcome: asyncio.Future[Any] = asyncio.Future()
        try:
            if arguments := self._log.arguments(line):
                return asyncio.create_task(self._ledger.record(self._account, **arguments))
            outcome.set_result(None)
        except InvalidRequest as error:
            outcome.set_exception(error)
        return outcome

    async def _count(self, number: int, row: asyncio.Future[Any]) -> None:
        summary = self.summary
        try:
            charge = await row
        except IdempotencyConflict:
            # The key is the row's content, so only this run's options can differ from the run that booked it.
            summary.already_booked += 1
        except (InvalidRequest, NotFound, UnknownModel) as error:
            summary.failed += 1
            self._report(f"line {number}: {error}")
            if len(summary.errors) < _ERRORS_KEPT:
                summary.errors.append({"line": number, **error.as_dict()})
        else:
            if charge is None:
                summary.not_served += 1
            elif charge.replayed:
                summary.already_booked += 1
            else:
                summary.booked += 1
                summary.amount += charge.amount
