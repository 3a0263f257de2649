"""Reading USDC's record from a JSON-RPC node.

Only blocks up to the node's `safe` one count. Those are posted to Ethereum, so Base itself can no longer replace them.
"""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from tillbook.errors import Outage, Refusal
from tillbook.outside import call
from tillbook.payments.rails.x402.protocol import Authorization, payment_id
from tillbook.payments.rails.x402.settings import Network

T = TypeVar("T")

_NODE = "The node at rails.x402.rpc_url"
_BLOCKS_AT_ONCE, _PAYERS_AT_ONCE = 500, 100
_MOST_LAG = timedelta(hours=6)
"""The next reconciliation reads a day back, and so makes up for this much."""

# Keccak hashes of the signatures of ERC-20's and EIP-3009's events, and of `authorizationState(address,bytes32)`.
_TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_USED = "0x98de503528ee59b575ef0c0a2576a82497bfc029a5685b209e9ec333479b10a5"
_CANCELED = "0x1cdd46ff242716cdaa72d159d339a485b3438398348d68f09d7c8c0a59353d81"
_AUTHORIZATION_STATE = "0xe94a0102"


class Transfer(NamedTuple):
    id: str
    """The payment's id or, if the transfer had no authorization, its place on the chain."""
    value: int


class _Block(NamedTuple):
    number: int
    timestamp: int


class _Header(Struct):
    number: str
    timestamp: str


class _Log(Struct, rename="camel"):
    address: str
    topics: list[str]
    data: str
    transaction_hash: str
    log_index: str

    def place(self, offset: int = 0) -> str:
        """Name this log's place, or a later one. USDC logs an authorization's transfer right after its use."""
        return f"{self.transaction_hash}:{int(self.log_index, 16) + offset}"


class _Receipt(Struct):
    logs: list[_Log]


class _Error(Struct):
    code: int


class _Reply(Struct, Generic[T]):
    result: T | None = None
    error: _Error | None = None


class Chain:
    def __init__(self, url: str, network: Network) -> None:
        self.network, self._url, self._usdc = network, url, network.usdc.lower()

    async def received(self, signed: Authorization, since: datetime) -> int | None:
        """Return what the authorization has paid: 0 if it surely never will, and `None` if it is too early to say."""
        safe, latest = await self._safe_block(), await self._block("latest")
        payer, nonce = _word(signed.payer), signed.nonce.lower()
        # At the latest block, since most nodes keep no older state.
        question = {"to": self._usdc, "data": _AUTHORIZATION_STATE + payer[2:] + nonce[2:]}
        if await self._ask(str, "eth_call", question, hex(latest.number)) == _word("0x0"):
            return 0 if min(safe.timestamp, latest.timestamp) >= int(signed.valid_before) else None
        async for blocks in self._ranges(since, safe):
            for log in await self._logs(blocks, [_USED, _CANCELED], payer, nonce):
                return await self._paid_by(log, signed) if log.topics[0] == _USED else 0
        return None

    async def transfers(self, payee: str, since: datetime, until: datetime) -> AsyncIterator[Transfer]:
        """List the transfers from `since` to the safe block, which must not be far behind `until`."""
        safe = await self._safe_block()
        if safe.timestamp < (until - _MOST_LAG).timestamp():
            raise Outage(f"{_NODE} is hours behind the chain.")
        async for blocks in self._ranges(since, safe):
            transfers = await self._logs(blocks, _TRANSFER, None, _word(payee))
            payers, ids = sorted({log.topics[1] for log in transfers}), {}
            for first in range(0, len(payers), _PAYERS_AT_ONCE):
                for used in await self._logs(blocks, _USED, payers[first : first + _PAYERS_AT_ONCE]):
                    payer, nonce = "0x" + used.topics[1][-40:], used.topics[2]
                    ids[used.place(1)] = payment_id(self.network.id, self._usdc, payer, nonce)
            for log in transfers:
                yield Transfer(ids.get(log.place(), f"{self.network.id}:{log.place()}"), int(log.data, 16))

    async def _paid_by(self, used: _Log, signed: Authorization) -> int:
        """Return what a used nonce paid to us. A payer can sign it twice, with another payee or amount."""
        wanted = used.place(1), self._usdc, [_TRANSFER, _word(signed.payer), _word(signed.to)]
        receipt = await self._ask(_Receipt, "eth_getTransactionReceipt", used.transaction_hash)
        return sum(
            int(log.data, 16) for log in receipt.logs if (log.place(), log.address.lower(), log.topics) == wanted
        )

    async def _safe_block(self) -> _Block:
        if (found := f"eip155:{int(await self._ask(str, 'eth_chainId'), 16)}") != self.network.id:
            raise Refusal(f"{_NODE} is on {found}, and not on {self.network.id}.")
        return await self._block("safe")

    async def _ranges(self, since: datetime, last: _Block) -> AsyncIterator[dict[str, str]]:
        for first in range(await self._first_block(since.timestamp(), last), last.number + 1, _BLOCKS_AT_ONCE):
            yield {"fromBlock": hex(first), "toBlock": hex(min(first + _BLOCKS_AT_ONCE - 1, last.number))}

    async def _first_block(self, since: float, last: _Block) -> int:
        """Step back ever further, and then bisect. The time between blocks can change, and old ones may be pruned."""
        low, high, step = last.number, last.number + 1, 64
        while low >= 0 and (await self._block(hex(low))).timestamp >= since:
            low, high, step = max(low - step, -1), low, step * 2
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if (await self._block(hex(middle))).timestamp < since else (low, middle)
        return high

    async def _block(self, which: str) -> _Block:
        header = await self._ask(_Header, "eth_getBlockByNumber", which, False)
        return _Block(int(header.number, 16), int(header.timestamp, 16))

    async def _logs(self, blocks: dict[str, str], *topics: str | list[str] | None) -> list[_Log]:
        return await self._ask(list[_Log], "eth_getLogs", blocks | {"address": self._usdc, "topics": topics})

    async def _ask(self, kind: type[T], method: str, *params: object) -> T:
        answer = await call(
            _NODE, "POST", self._url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )
        reply: _Reply[T] = answer.result(_Reply[kind])  # type: ignore[valid-type]
        if reply.result is None:
            # Not its message, which may quote the URL and so a key.
            raise Outage(f"{_NODE} answered {method} with {f'error {reply.error.code}' if reply.error else 'nothing'}.")
        return reply.result


def _word(digits: str) -> str:
    return "0x" + digits[2:].lower().zfill(64)
