"""Settles on local disk, one file each, for as long as the ledger has not taken them."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

import msgspec

from tillbook.errors import Forbidden, InvalidRequest, TillbookError, Unauthorized, Unavailable
from tillbook.ledger import spare
from tillbook.rules.call_records import Charge, Hold, charge_id_of
from tillbook.rules.commands import HoldCopy, Settle, labels_of
from tillbook.rules.lease_commands import DrawOnLease

_LEFT_ALONE_FOR = 5
"""Seconds in which a file is taken to be its writer's business."""
_AT_ONCE = 200

log = logging.getLogger("tillbook")


class Spool:
    def __init__(self, folder: Path, run: Callable[[Settle], Awaitable[Charge]]) -> None:
        self._folder = folder.expanduser().resolve()
        self._run = run
        self._sending: set[Path] = set()
        try:
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise InvalidRequest(f"The spool {folder} cannot be used: {error.strerror}.", field="spool") from None

    async def settle(self, command: Settle, hold: Hold | None, now: datetime) -> Charge:
        """The file is written first, so that a process killed while it waits for the ledger loses nothing."""
        try:
            self._sending.add(path := self._write(command, hold))
        except Unavailable as error:
            log.error("%s", error)
            return await self._run(command)
        try:
            charge = await self._run(command)
        except TillbookError as error:
            if not _may_pass(error):
                path.unlink(missing_ok=True)
                raise
            return await _kept(path, error, _pending(command, hold, now))
        finally:
            self._sending.discard(path)
        path.unlink(missing_ok=True)
        return charge

    async def settle_withheld(self, command: Settle, hold: Hold, now: datetime) -> Charge:
        """For an answer that nobody sees until this returns, and so needs no file unless the ledger fails."""
        try:
            return await self._run(command)
        except TillbookError as error:
            if not _may_pass(error):
                raise
            return await _kept(self._write(command, hold), error, _pending(command, hold, now))

    def _write(self, command: Settle, hold: Hold | None) -> Path:
        if hold:
            command.account, command.terms = hold.account, msgspec.convert(hold, HoldCopy, from_attributes=True)
        path = self._folder / f"{time.time_ns():x}-{secrets.token_hex(6)}.json"
        try:
            spare.write(path, msgspec.json.encode(command))
        except OSError as error:
            raise Unavailable(f"The spool cannot be written: {error}.") from error
        return path

    async def deliver_waiting(self) -> None:
        await self._deliver(path for path in self._files() if _age(path) > _LEFT_ALONE_FOR)

    async def deliver_all(self) -> None:
        await self._deliver(iter(self._files()))

    def _files(self) -> list[Path]:
        return sorted(set(self._folder.glob("*.json")) - self._sending)

    async def _deliver(self, paths: Iterator[Path]) -> None:
        while some := list(islice(paths, _AT_ONCE)):
            for outcome in await asyncio.gather(*map(self._deliver_one, some), return_exceptions=True):
                if outcome:
                    raise outcome

    async def _deliver_one(self, path: Path) -> None:
        """Processes may share the folder: a settle books once, whoever sends it."""
        with suppress(FileNotFoundError):
            try:
                await self._run(msgspec.json.decode(path.read_bytes(), type=Settle | DrawOnLease))
            except msgspec.DecodeError as error:
                if _age(path) > _LEFT_ALONE_FOR:
                    self._set_aside(path, error)
            except TillbookError as error:
                if _may_pass(error):
                    raise
                self._set_aside(path, error)
            else:
                path.unlink()

    def _set_aside(self, path: Path, error: Exception) -> None:
        refused = path.rename(path.with_suffix(".refused"))
        log.error("A spooled settle was refused, and is kept as %s: %s", refused, error)


async def _kept(path: Path, error: TillbookError, pending: Charge) -> Charge:
    await asyncio.to_thread(_sync, path)
    if isinstance(error, Unavailable):
        return pending
    raise error


def _may_pass(error: TillbookError) -> bool:
    """A server's failure ends, and a token can be replaced. Neither says anything about the settle."""
    return error.status >= 500 or isinstance(error, Unauthorized | Forbidden)


def _age(path: Path) -> float:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0


def _sync(path: Path) -> None:
    try:
        for name in (path, path.parent) if os.name == "posix" else (path,):
            descriptor = os.open(name, os.O_RDONLY if name.is_dir() else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    except FileNotFoundError:
        pass  # Another process has delivered it.
    except OSError as error:
        raise Unavailable(f"Neither the ledger nor the spool can take this settle: {error}.") from error


def _pending(command: Settle, hold: Hold | None, now: datetime) -> Charge:
    """Only the ledger has the prices, so the amount is known only if the caller gave it."""
    used = command.used
    return Charge(
        id=charge_id_of(command.hold_id),
        account=command.account,
        amount=used.amount or 0,
        cost=used.cost or 0,
        model=hold.model if hold else None,
        usage=used.usage,
        estimated=used.estimated,
        price_book=hold.price_book if hold else 0,
        markup_bps=hold.markup_bps if hold else 0,
        provider_request_id=used.provider_request_id,
        occurred_at=hold.placed_at if hold else now,
        booked_at=now,
        status="pending",
        **(labels_of(hold) if hold else {}),
    )
