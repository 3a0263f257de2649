"""The report that tells an operator how the latest restore stands."""

from datetime import UTC, datetime

from msgspec import Struct

from tillbook.payments.restores.queries import Cause

_CAUSES: dict[Cause, str] = {
    "backup": "This ledger was restored from a backup.",
    "dump": "This ledger was restored from a dump, or moved to another PostgreSQL server.",
    "recovery": "This ledger's PostgreSQL server was recovered or promoted.",
    "failover": "This ledger's PostgreSQL server has failed over.",
    "worker": "A worker of this ledger's Citus cluster has gone back in time, and the other nodes have not.",
    "upgrade": "This ledger was upgraded from a release that did not mark its backups, so it may be one.",
    "rail": "A rail has something that this ledger sent and no longer has, so the ledger was restored.",
    "revocation": "A key that was revoked was valid again, so this ledger was restored.",
    "copy": "This ledger lacks changes that it once had, so an earlier copy of it was put back.",
    "operator": "An operator has said that this ledger was restored.",
}

_TO_CHECK = (
    "The rails know only of payments and payouts, so check what else was done since that time:",
    "- Keys and tokens that were made or revoked. `tillbook restore keys` lists those that work.",
    "- New accounts, pauses, budgets, limits and prices.",
    "- Bank transfers, grants, manual payouts and payouts into credit.",
    "- Calls that were served. Reconcile with the providers, and see `tillbook spool list`.",
    "- Vector stores and caches that customers made. Nobody is billed for them, so delete them at the provider.",
    "Events may be sent a second time.",
)


class RailProgress(Struct, frozen=True, kw_only=True):
    rail: str
    is_behind: bool
    outcome: str
    """A summary of what the last catch-up did, or of why it failed."""
    recovered: int
    """The number of top-ups, refunds and payouts that the ledger had sent to this rail and then lost."""

    def __str__(self) -> str:
        lost = f" Top-ups, refunds and payouts that the ledger had lost: {self.recovered:,}." * bool(self.recovered)
        return f"The ledger {'is behind' if self.is_behind else 'has caught up with'} {self.rail}. {self.outcome}{lost}"


class Restore(Struct, frozen=True, kw_only=True):
    """The latest restore of a ledger. Its `cause` is `None` if there has been none."""

    cause: Cause | None = None
    since: datetime | None = None
    """The ledger may lack what happened after this time."""
    noticed_at: datetime | None = None
    rails: tuple[RailProgress, ...] = ()
    refills_waiting: tuple[str, ...] = ()
    """The accounts whose customers may have ended auto-refill since."""

    @property
    def behind(self) -> list[str]:
        return [progress.rail for progress in self.rails if progress.is_behind]

    @property
    def is_certain(self) -> bool:
        """Return whether something was surely lost. A failover or an upgrade counts only if a rail shows a loss."""
        return self.cause not in ("failover", "upgrade") or any(progress.recovered for progress in self.rails)

    def lines(self) -> list[str]:
        if not (self.cause and self.since):
            return ["This ledger has not been restored."]
        lines = [f"{_CAUSES[self.cause]} It may lack what happened after {self.since.astimezone(UTC):%F %T} UTC."]
        lines += map(str, self.rails) if self.rails else ["It has no payment rail to catch up with."]
        if self.behind:
            lines.append(
                "Until it has caught up, payouts wait, and so do refunds and refills through that rail. "
                "`tillbook restore catch-up` tries now. If a rail cannot be read, book what it has by hand, and run "
                "`tillbook restore confirm RAIL`."
            )
        if self.refills_waiting:
            lines.append(
                f"Accounts whose auto-refill waits, since their customers may have ended it: "
                f"{len(self.refills_waiting):,}. Each goes on once it is set again, and all do after "
                "`tillbook restore resume-refills`."
            )
        return [*lines, *_TO_CHECK] if self.is_certain else lines
