"""A write replayed with its key changes nothing, and answers with its object marked `replayed`."""

from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from tillbook.access.records.keys import Key
from tillbook.core.accounts.records import Account, Allowance, AutoRefill
from tillbook.core.budgets.records import Budget
from tillbook.core.calls.records.calls import CHARGES, HOLDS, WITHDRAWN, Hold, HoldState, charge_id_of, hold_id_of
from tillbook.core.calls.rules.holds import closed
from tillbook.core.journal.records import ENTRIES, Entry
from tillbook.core.outbox.records import Message
from tillbook.creators.records import Listing, Payout
from tillbook.engine.commands import Command, Correct, Reserve, Settle, result_type
from tillbook.engine.loaded import LoadedAccount, digest
from tillbook.engine.records import RECEIPTS, Receipt
from tillbook.errors import IdempotencyConflict
from tillbook.payments.records.payments import Payment, TopUp
from tillbook.pricing.models import provider_of
from tillbook.reconcile.commands import Opening
from tillbook.reviews.records import REVIEWS

_HOW = frozenset(
    {"actor", "defer", "with_available", "terms", "secret_hash", "offer", "min_amount", "stored", "forwarding"}
    | {"first_sent_at", "is_sent", "finding"}
)
# Release 0.1.0 did not read these, and a response that it billed must replay under its key.
_READ_FROM_A_RESPONSE = ("region", "reported_cost", "other_models", "unrated")


def receipt_key(command: Command[Any]) -> tuple[str, str, str]:
    return command.account, command.operation, command.idempotency_key or ""


def remember(account: LoadedAccount, command: Command[Any], result: Any) -> None:
    match result:
        case Opening():
            return  # It has a receipt of its own, and a dry run must leave none.
        case Entry():
            target = str(result.sequence)
        case Allowance() | Budget() | Key() | Message() | AutoRefill() | TopUp() | Payment() | Payout() | Listing():
            target = msgspec.json.encode(result).decode()
        case Account():
            target = ""
        case _:
            target = result.id
    account.put(Receipt(*receipt_key(command), _content(command), target))


def replay(account: LoadedAccount, command: Command[Any]) -> Any:
    """The earlier answer, or `None` if the command has yet to run."""
    receipt = account.context[RECEIPTS].get(receipt_key(command))
    if receipt is None:
        return None
    if receipt.digest != _content(command) and not _differs_by_the_holds_model(account, command, receipt):
        raise IdempotencyConflict(
            f"The idempotency key {receipt.key!r} was used for another {receipt.operation}; use a new key."
        )
    target = receipt.target
    earlier: Any
    if isinstance(command, Reserve):
        earlier = _live_attempt(account, target)
    elif target.startswith("{"):
        earlier = msgspec.json.decode(target, type=result_type(type(command)))
    elif isinstance(command, Settle) and (target not in account[CHARGES] or _is_settling(account, command.hold_id)):
        earlier = None  # It waits in the outbox, and the rule knows that.
    elif target.isdigit():
        earlier = account[ENTRIES][int(target)]
    elif target.startswith("chg_"):
        earlier = account[CHARGES][target]
    elif target.startswith("rev_"):
        earlier = account[REVIEWS][target]
    elif target:
        earlier = account[HOLDS].find(target)
    else:
        earlier = account.state.as_account()
    return earlier and replace(earlier, replayed=True)


def _differs_by_the_holds_model(account: LoadedAccount, command: Command[Any], receipt: Receipt) -> bool:
    """A `provider=` alone now brings the held model with it. The digests that release 0.1.0 stored lack that model."""
    if not (isinstance(command, Settle | Correct) and command.used.provider and (model := command.used.model)):
        return False
    id = command.hold_id if isinstance(command, Settle) else command.charge_id
    call = account[HOLDS].get(hold_id_of(id)) or account[CHARGES].get(charge_id_of(id))
    held = [call.model, *(getattr(call, "alternatives", None) or ())] if call and call.model else []
    own = [name for name in held if provider_of(name) == provider_of(model)]
    is_implied = own == [model] or any(model == f"{command.used.provider}/{name}" for name in held)
    return is_implied and receipt.digest == _content(replace(command, used=replace(command.used, model=None)))


def _is_settling(account: LoadedAccount, hold_id: str) -> bool:
    return hold_id in account[HOLDS] and account[HOLDS][hold_id].settling is not None


def _live_attempt(account: LoadedAccount, hold_id: str) -> Hold | None:
    """An attempt that ended without a charge makes way for a new one. Its hold may have been purged."""
    hold, charge = account[HOLDS].get(hold_id), account[CHARGES].get(charge_id_of(hold_id))
    if hold and hold.can_expire:
        return hold
    if (hold and hold.settling) or (charge and charge.digest != WITHDRAWN):
        state = hold.state if hold and not hold.settling else HoldState.SETTLED
        raise closed(hold_id, state, "Its call was billed; use a new idempotency key for a new call.")
    return None


def _content(command: Command[Any]) -> int:
    """Who sends a retry, and how, does not matter. Defaults are left out, so a new argument changes no digest."""
    defaults = _defaults(type(command))
    arguments = msgspec.to_builtins(command)
    for name in _READ_FROM_A_RESPONSE:
        arguments.get("used", {}).pop(name, None)
    given = arguments.items()
    return digest({name: value for name, value in given if name not in _HOW and value != defaults.get(name)})


@cache
def _defaults(kind: type[Command[Any]]) -> dict[str, object]:
    """msgspec leaves a default out only if it is the very same object, which one that came over HTTP is not."""
    fields = (field for field in msgspec.structs.fields(kind) if field.default is not msgspec.NODEFAULT)
    return {field.encode_name: msgspec.to_builtins(field.default) for field in fields}
