"""The commands that follow a restore: telling the operator, and withdrawing a refill that may no longer be due."""

from datetime import datetime

from msgspec.structs import replace

from tillbook.core.outbox.rules import announce
from tillbook.core.reviews.rules import flag
from tillbook.db.records import SERVICE
from tillbook.engine import Command, LoadedAccount, Needs
from tillbook.fields import Name
from tillbook.payments.records.payments import TOP_UPS
from tillbook.payments.rules.refills import attempt_ended
from tillbook.reviews.records import REVIEWS, ReviewKind, review_id


class NoteRestore(Command[None], kw_only=True, tag="note_restore"):
    account: Name = SERVICE
    since: datetime
    noticed_at: datetime
    message: str
    needs_a_person: bool

    @property
    def review_id(self) -> str:
        return review_id(ReviewKind.RESTORED, self.noticed_at.isoformat(), None)

    def needs(self, account: LoadedAccount) -> Needs:
        yield REVIEWS.by_key(account.id, self.review_id)

    def apply(self, account: LoadedAccount) -> None:
        """Announce the restore once, and keep its review item's message up to date until the item is closed."""
        cause = self.noticed_at.isoformat()
        announce(account, "ledger.restored", self.message, once=cause, since=self.since)
        if item := account[REVIEWS].get(self.review_id):
            if item.resolution is None:
                account.put(replace(item, message=self.message))
        elif self.needs_a_person:
            flag(account, ReviewKind.RESTORED, None, self.message, cause=cause)


class WithdrawRefill(Command[None], kw_only=True, tag="withdraw_refill"):
    top_up: str

    def needs(self, account: LoadedAccount) -> Needs:
        yield TOP_UPS.by_key(account.id, self.top_up)

    def apply(self, account: LoadedAccount) -> None:
        refill = account[TOP_UPS].get(self.top_up)
        if refill and refill.kind == "refill" and refill.state == "new":
            withdrawn = account.put(replace(refill, state="failed", failure="It was withdrawn after a restore."))
            attempt_ended(account, withdrawn, is_withdrawn=True)
