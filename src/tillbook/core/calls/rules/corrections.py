"""Changing what a call was billed, after the fact."""

from typing import Any

from msgspec.structs import replace

from tillbook.core.calls.records.calls import CHARGES, HOLDS, WITHDRAWN, Charge, Hold, hold_id_of
from tillbook.core.calls.rules.billing import bill, correction_key, usage_digest
from tillbook.core.calls.rules.holds import book_stored
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.journal.records import EntryKind
from tillbook.core.outbox.records import OUTBOX
from tillbook.engine.command import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import Receipt
from tillbook.pricing.price import Used


def bill_correction(
    account: LoadedAccount,
    call: Charge,
    used: Used,
    cause: Command[Any],
    reason: str,
    kind: EntryKind = EntryKind.CHARGE,
) -> Charge:
    """Bill a corrected call, so that both its first report and this one are recognised if they are recorded again."""
    standing = account[CHARGES].get(call.id)
    if standing and standing.digest != WITHDRAWN and not remembers_a_guess(standing):
        first_id = standing.provider_request_id or call.provider_request_id
        call = replace(call, digest=standing.digest, provider_request_id=first_id)
    if used.provider_request_id and not used.estimated:
        key = correction_key(call.account, used)
        if not account.has_corrected(used.provider_request_id, key):
            account.put(Receipt(*key, digest=0, target=call.id))
    return bill(account, call, cause, reason, kind)


def hold_after_its_settle(account: LoadedAccount, charge_id: str) -> Hold | None:
    """Return a call's hold, after booking any settle that waits. Booked later, that would undo the correction."""
    id = hold_id_of(charge_id)
    if (hold := account[HOLDS].get(id)) and hold.settling:
        book_stored(account, account[OUTBOX][hold.settling])
    return account[HOLDS].get(id)


def remembers_a_guess(charge: Charge) -> bool:
    """Return whether the digest is of a held call's estimated usage, which the real usage should replace."""
    is_estimate = is_guess(charge) and charge.held is not None and bool(charge.lines)
    return is_estimate and charge.digest == usage_digest(Used(usage=charge.usage))
