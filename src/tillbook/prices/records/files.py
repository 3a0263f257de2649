"""A configuration's `[pricing]` section, as it is stored beside the price book that took it."""

from collections.abc import Sequence

from msgspec import Struct

from tillbook.pricing.book import Settings


class Origin(Struct, frozen=True):
    """The place of a configuration file, and the time when it was last saved."""

    host: str
    path: str
    saved_ns: int


class PricingFile(Struct, frozen=True):
    """A configuration's `[pricing]` section. One that was given as a dict has no origin."""

    settings: Settings
    origin: Origin | None = None

    def is_news(self, taken: Sequence["PricingFile"]) -> bool:
        """Return whether the file is new. Settings that were taken before are stale, unless just edited in."""
        if self.is_edit_of(taken):
            return self.settings != taken[-1].settings
        return all(self.settings != earlier.settings for earlier in taken)

    def is_edit_of(self, taken: Sequence["PricingFile"]) -> bool:
        """Return whether this is the very file that the ledger took last, and it has been saved since."""
        now, then = self.origin, taken[-1].origin if taken else None
        return bool(now and then and (now.host, now.path) == (then.host, then.path) and now.saved_ns > then.saved_ns)
