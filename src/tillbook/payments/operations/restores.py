"""The operations about a restore."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from tillbook.access.records.keys import Key
from tillbook.backends.reads import Page, Paged, Read
from tillbook.db.records import EPOCH, UNNAMED
from tillbook.errors import InvalidRequest
from tillbook.payments.restores.report import Restore
from tillbook.pricing.fields import Name

if TYPE_CHECKING:
    from tillbook.backends.embedded import Embedded


class GetRestore(Read[Restore], kw_only=True, tag="last_restore"):
    """The ledger's latest restore, and how far it has caught up with each rail."""

    async def answer(self, ledger: Embedded) -> Restore:
        return await ledger.restores.status()


class CatchUpWithRails(Read[Restore], kw_only=True, tag="catch_up_with_rails"):
    """Read the rails that a restore has left the ledger behind. `restored_to` declares a restore that left no sign."""

    restored_to: Annotated[datetime, Meta(tz=True)] | None = None

    async def answer(self, ledger: Embedded) -> Restore:
        if self.restored_to:
            if not EPOCH <= self.restored_to <= ledger.now():
                raise InvalidRequest(
                    "restored_to is when the copy was made, so it is between 1970 and now.", field="restored_to"
                )
            await ledger.restores.notice("operator", self.restored_to)
        await ledger.restores.catch_up(at_once=True)
        return await ledger.restores.status()


class ConfirmRail(Read[Restore], kw_only=True, tag="confirm_rail"):
    """Give your word that the ledger has all that a rail has, where the rail cannot be read after a restore."""

    rail: Name
    actor: Name | None = None

    async def answer(self, ledger: Embedded) -> Restore:
        known = [progress.rail for progress in (await ledger.restores.status()).rails]
        if self.rail.lower() not in known:
            choices = f"The latest restore concerns {', '.join(known)}." if known else "It is behind no rail."
            raise InvalidRequest(f"The ledger is not behind {self.rail!r}. {choices}", field="rail")
        await ledger.restores.confirm(self.rail.lower(), self.actor or UNNAMED)
        return await ledger.restores.status()


class ResumeRefills(Read[Restore], kw_only=True, tag="resume_refills"):
    """Let every auto-refill that waits after a restore go on. First end those that their customers had ended."""

    async def answer(self, ledger: Embedded) -> Restore:
        await ledger.restores.resume_refills()
        return await ledger.restores.status()


class ListRestoredKeys(Paged[Page[Key]], kw_only=True, tag="restored_keys"):
    """The keys and tokens that came with the latest restore, and work. Any may have been revoked after the backup."""

    async def answer(self, ledger: Embedded) -> Page[Key]:
        noticed_at = (await ledger.restores.notice()).noticed_at
        store = ledger.restores.store
        keys = await store.working_keys(noticed_at, ledger.now(), self.cursor, self.limit) if noticed_at else []
        return self.page([key.public() for key in keys])
