"""What the parts of a run have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from functools import partial
from typing import ClassVar

from benchmarks.chaos.servers import Servers
from benchmarks.chaos.waiting import insist
from tillbook import usd

CREDIT = usd(1000)


class Part(ABC):
    """Work besides the calls, on accounts of its own."""

    events: ClassVar[tuple[str, ...]]
    """The run fails unless each of these has happened."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self.happened = Counter(dict.fromkeys(self.events, 0))

    @abstractmethod
    async def differences(self, url: str) -> list[str]:
        """Let the work end, and compare the part's own record with the database."""

    async def _open_account(self, account: str) -> None:
        ledger = self._servers.any
        await insist(partial(ledger.create_account, account, idempotency_key="opening"))
        await insist(partial(ledger.grant, account, CREDIT, reason="opening", idempotency_key="opening"))

    async def _new_key(self, account: str) -> dict[str, str]:
        """Return the headers of a customer. A key whose answer was lost has no secret, so another is made."""
        while not (secret := (await insist(partial(self._servers.any.create_key, account))).secret):
            pass
        return {"authorization": f"Bearer {secret}"}
