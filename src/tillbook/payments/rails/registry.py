"""The rails that the configuration switches on. Each is imported only if it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from tillbook.config import Config
from tillbook.config.section import invalid
from tillbook.errors import InvalidRequest
from tillbook.payments.rails.rail import Rail
from tillbook.payments.rails.stamps import Stamper

if TYPE_CHECKING:
    from tillbook.payments.rails.routable.rail import Routable

CLASSES = {
    "stripe": "stripe.rail.Stripe",
    "paypal": "paypal.rail.PayPal",
    "adyen": "adyen.rail.Adyen",
    "x402": "x402.rail.X402",
    "lightning": "lightning.Lightning",
    "routable": "routable.rail.Routable",
}
ONE_WAY = ("x402", "lightning")
"""No money goes back on these, so a restore does not wait for them, even in a process that has not loaded them."""


class Rails:
    def __init__(self, config: Config) -> None:
        self.incoming: dict[str, Rail[Any]] = {}
        self.routable: Routable | None = None
        for name, section in config.rails.items():
            kind, settings_kind = load_rail(name := name.lower())
            try:
                settings = msgspec.convert(section, settings_kind, strict=False)
            except msgspec.ValidationError as error:
                raise invalid(f"rails.{name}: {str(error).replace('`$.', '`')}") from None
            if name == "routable":
                self.routable = kind(settings)
            else:
                self.incoming[name] = kind(settings, config.public_url)

    @property
    def names(self) -> list[str]:
        return [*self.incoming, *(["routable"] if self.routable else [])]

    def stamp_with(self, key: str) -> None:
        self.stamper = Stamper(key)
        for rail in self.incoming.values():
            rail.stamper = self.stamper
        if self.routable:
            self.routable.mark = self.stamper.mark

    def any_named(self, name: str) -> "Rail[Any] | Routable":
        if self.names and name.lower() not in (*self.names, "routable"):
            raise InvalidRequest(f"rail must be one that is set up: {', '.join(self.names)}.", field="rail")
        return self.for_payouts() if name.lower() == "routable" else self.named(name)

    def named(self, name: str | None) -> Rail[Any]:
        """Find an incoming rail. The name may be left out if there is only one."""
        if name is None and len(self.incoming) == 1:
            [name] = self.incoming
        if name and name.lower() in self.incoming:
            return self.incoming[name.lower()]
        if not self.incoming:
            raise InvalidRequest(
                "No rail is set up; add one, such as [rails.stripe], to the configuration.", field="rail"
            )
        raise InvalidRequest(f"rail must be one that is set up: {', '.join(self.incoming)}.", field="rail")

    def for_cards(self, name: str | None) -> Rail[Any]:
        for rail in self.incoming.values():
            if rail.saves_cards and rail.name == (name or rail.name).lower():
                return rail
        raise InvalidRequest("Saved cards need [rails.stripe] in the configuration.", field="rail")

    @property
    def subscriptions_rail(self) -> str | None:
        """Return the name of the rail that collects subscriptions, if one is set up."""
        return next((name for name, rail in self.incoming.items() if rail.collects_subscriptions), None)

    def by_payment_id(self, id: str) -> Rail[Any] | None:
        """Return the rail whose payments have ids like this one."""
        rails = self.incoming.values()
        return next((rail for rail in rails if rail.payment_prefix and id.startswith(rail.payment_prefix)), None)

    def for_payouts(self) -> "Routable":
        if self.routable is None:
            raise InvalidRequest("This needs [rails.routable] in the configuration.", field="method")
        return self.routable


def load_rail(name: str) -> tuple[type[Any], type[Any]]:
    """Import a rail. Return its class, and the class of its settings."""
    if name not in CLASSES:
        raise invalid(f"rails.{name} is not known; the rails are {', '.join(CLASSES)}")
    path, _, kind = CLASSES[name].rpartition(".")
    module = import_module(f"tillbook.payments.rails.{path}")
    return getattr(module, kind), module.Settings
