"""How much credit the calls of one kind need, and so how large their next lease should be."""

import time

from tillbook.leases.local_lease import MARGIN, RENEWED_AT, LocalLease
from tillbook.leases.operations import LEASE_SECONDS
from tillbook.money.amounts import MAX_AMOUNT

_HEADROOM = 2
_FASTEST_GROWTH = 16
_FEWEST_CALLS = 4


class LeaseSizer:
    """A sizer follows the calls of one account, key, user, feature, app and model."""

    def __init__(self) -> None:
        self.lease: LocalLease | None = None
        self.is_asking = False
        self.not_before = 0.0
        self.calls = 0
        self.waiting = 0
        """The number of calls that are waiting for an ordinary hold."""
        self.missed = 0
        """The sum of the ordinary holds since the last answer about a lease."""
        self.last_call = self._since = time.monotonic()

    def may_ask(self) -> bool:
        """Say whether to ask for a lease now. One for a lone call would only keep credit from other gateways."""
        return not self.is_asking and self.calls > 1 and time.monotonic() >= self.not_before

    def wanted(self, call: int) -> int:
        """Return twice what a lease would need at the present pace. A first lease has no pace to go by."""
        needed = self.missed + self.waiting * call + (self.lease.needed if self.lease else 0)
        elapsed = max(time.monotonic() - self._since, 1e-3)
        growth = _FASTEST_GROWTH if self.lease else _HEADROOM
        percent = int(100 * min(growth, _HEADROOM * RENEWED_AT * MARGIN * LEASE_SECONDS / elapsed))
        return min(MAX_AMOUNT, max(_FEWEST_CALLS * call, needed * percent // 100))

    def answered(self, lease: LocalLease | None) -> None:
        self.lease, self.missed, self._since = lease, 0, time.monotonic()
