"""USDC on a chain with a block every two seconds: as the facilitator's signer sees it, and as a JSON-RPC node does."""

import secrets
import threading
from collections import Counter
from datetime import UTC, datetime

MOST_BLOCKS = 2000
"""What Base advises for one `eth_getLogs`."""


def topic(signature):
    from eth_utils import keccak

    return "0x" + keccak(text=signature).hex()


def word(kind, value):
    from eth_abi import encode

    return "0x" + encode([kind], [value]).hex()


class Chain:
    def __init__(self, usdc, id):
        self.usdc, self.id = usdc.lower(), id
        self.balances = Counter()
        self.spent = set()
        self.logs = []
        self.is_slow = False
        """Transfers go through, but no receipt comes in time."""
        self.drops_connection = False
        """Transfers go through, but the facilitator does not hear their hash."""
        self.before_receipt = lambda: None
        self.clock = lambda: datetime.now(UTC)
        self.unsafe_blocks = 60
        self._genesis = int(self.clock().timestamp()) - 60_000_000
        self._lock = threading.RLock()

    def get_addresses(self):
        return ["0x" + "fa" * 20]

    def get_code(self, address):
        return b"usdc" if address.lower() == self.usdc else b""

    def read_contract(self, address, abi, function, payer, to, value, valid_after, valid_before, nonce, *signature):
        if (payer.lower(), nonce) in self.spent:
            raise RuntimeError("execution reverted: FiatTokenV2: authorization is used or canceled")
        if self.clock().timestamp() >= valid_before:
            raise RuntimeError("execution reverted: FiatTokenV2: authorization is expired")
        if self.balances[payer.lower()] < value:
            raise RuntimeError("execution reverted: ERC20: transfer amount exceeds balance")

    def write_contract(self, *call, data_suffix=None):
        payer, to, value, _, _, nonce = call[3:9]
        with self._lock:
            self.read_contract(*call)
            transaction = self.transfer(payer, to, value, nonce)
        if self.drops_connection:
            raise ConnectionError("the node hung up")
        return transaction

    def wait_for_transaction_receipt(self, transaction):
        from x402.mechanisms.evm.types import TransactionReceipt

        self.before_receipt()
        if self.is_slow:
            raise TimeoutError("not mined yet")
        return TransactionReceipt(status=1, block_number=1, tx_hash=transaction)

    def transfer(self, payer, to, value, nonce=None, transaction=None):
        """Answers with the transaction, which further transfers may join."""
        transaction = transaction or "0x" + secrets.token_hex(32)
        if nonce:
            self._spend("AuthorizationUsed", transaction, payer, nonce)
        self.balances[payer.lower()] -= value
        self.balances[to.lower()] += value
        parties = word("address", payer), word("address", to)
        self._log(transaction, [topic("Transfer(address,address,uint256)"), *parties], word("uint256", value))
        return transaction

    def cancel(self, payer, nonce):
        self._spend("AuthorizationCanceled", "0x" + secrets.token_hex(32), payer, nonce)

    def _spend(self, event, transaction, payer, nonce):
        self.spent.add((payer.lower(), nonce))
        self._log(transaction, [topic(f"{event}(address,bytes32)"), word("address", payer), word("bytes32", nonce)])

    def _log(self, transaction, topics, data="0x"):
        place = {"blockNumber": hex(self._number("latest")), "logIndex": hex(len(self.logs))}
        self.logs.append({"address": self.usdc, "topics": topics, "data": data, "transactionHash": transaction} | place)

    def _number(self, block):
        latest = (int(self.clock().timestamp()) - self._genesis) // 2
        return {"latest": latest, "safe": latest - self.unsafe_blocks}.get(block) or int(block, 16)

    def eth_chainId(self):
        return hex(self.id)

    def eth_getBlockByNumber(self, block, with_transactions):
        number = self._number(block)
        return {"number": hex(number), "timestamp": hex(self._genesis + 2 * number)}

    def eth_call(self, call, block):
        from eth_abi import decode

        assert (call["to"].lower(), call["data"][:10]) == (self.usdc, topic("authorizationState(address,bytes32)")[:10])
        if self._number(block) < self._number("latest") - 128:
            raise ValueError("missing trie node")
        payer, nonce = decode(["address", "bytes32"], bytes.fromhex(call["data"][10:]))
        return word("bool", (payer.lower(), nonce) in self.spent)

    def eth_getLogs(self, wanted):
        blocks = range(self._number(wanted["fromBlock"]), self._number(wanted["toBlock"]) + 1)
        if not 0 < len(blocks) <= MOST_BLOCKS:
            raise ValueError("query exceeds max block range")
        choices = [[choice] if isinstance(choice, str) else choice for choice in wanted["topics"]]
        return [
            log
            for log in self.logs
            if int(log["blockNumber"], 16) in blocks
            and log["address"] == wanted["address"].lower()
            and all(not among or given in among for given, among in zip(log["topics"], choices, strict=False))
        ]

    def eth_getTransactionReceipt(self, transaction):
        return {"status": "0x1", "logs": [log for log in self.logs if log["transactionHash"] == transaction]}
