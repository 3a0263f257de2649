"""What the frameworks share: metering the SDK clients that their models call."""

from typing import Any, TypeVar
from weakref import WeakSet

from tillbook.backends.keywords import WrapTerms
from tillbook.client.async_ledger import AsyncLedger
from tillbook.client.sync_ledger import Ledger
from tillbook.errors import InvalidRequest

T = TypeVar("T")
AnyLedger = Ledger | AsyncLedger


class Terms(WrapTerms, total=False):
    """The keywords of `metered`, which are those of `wrap`."""

    account: str | None
    provider: str | None


class Payer:
    """The ledger and the terms that a model's calls are billed with."""

    def __init__(self, ledger: AnyLedger, terms: Terms) -> None:
        self.ledger, self.terms = ledger, terms
        self._wrapped = WeakSet[Any]()

    def __deepcopy__(self, memo: object) -> "Payer":
        return self

    def for_another_model(self) -> "Payer":
        """Return the same customer, without the terms that describe one model's provider and key."""
        terms: Any = {name: value for name, value in self.terms.items() if name not in ("provider", "region", "byok")}
        return Payer(self.ledger, terms)

    def wrap(self, client: T) -> T:
        if client not in self._wrapped:
            self._wrapped.add(client := self.ledger.wrap(client, **self.terms))
        return client


def unsupported(model: object, supported: str) -> InvalidRequest:
    message = f"{type(model).__name__} cannot be metered. Use {supported}, or point the model at Tillbook's proxy."
    return InvalidRequest(message, field="model")
