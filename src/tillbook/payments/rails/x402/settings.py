"""`[rails.x402]`, and the networks that it can name."""

import re
from typing import Any, Literal, NamedTuple

from tillbook.config.section import check_secret, check_url
from tillbook.payments.rails.rail import RailSettings

ADDRESS = r"\A0x[0-9a-fA-F]{40}\Z"


class Network(NamedTuple):
    id: str
    usdc: str
    usdc_name: str


NETWORKS = {
    "base": Network("eip155:8453", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin"),
    "base-sepolia": Network("eip155:84532", "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC"),
}


class Settings(RailSettings, frozen=True, kw_only=True):
    facilitator_url: str
    facilitator_token: str | None = None
    pay_to: str
    network: Literal["base", "base-sepolia"]
    rpc_url: str | None = None
    min_amount: Any = "0.01"

    def __post_init__(self) -> None:
        check_url("facilitator_url", self.facilitator_url)
        check_secret("facilitator_token", self.facilitator_token or "")
        if self.rpc_url is not None:
            check_url("rpc_url", self.rpc_url)
        if not re.match(ADDRESS, self.pay_to):
            raise ValueError("pay_to must be a wallet's address: 0x and 40 hex digits")
        if _breaks_its_checksum(self.pay_to[2:]):
            raise ValueError("pay_to is mistyped, since its checksum is wrong. Copy it from your wallet again")


def _breaks_its_checksum(digits: str) -> bool:
    """By EIP-55, the address's hash says which letters are capitals. An address in one case has no checksum."""
    if digits in (digits.lower(), digits.upper()):
        return False
    from Crypto.Hash import keccak  # Slow to import. The standard library's SHA-3 pads differently.

    hashed = keccak.new(data=digits.lower().encode(), digest_bits=256).hexdigest()[: len(digits)]
    return any(
        digit.isupper() != (nibble >= "8") for digit, nibble in zip(digits, hashed, strict=True) if digit.isalpha()
    )
