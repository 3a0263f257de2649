"""What background work and the proxy have to tell the operator."""

from typing import Any

from tillbook.core.outbox.rules import announce
from tillbook.core.review_items import flag, review_id
from tillbook.engine.loaded import LoadedAccount
from tillbook.reconcile.commands import Alert, NoteProviderTrouble, NoteRefusedField, ProposePrice
from tillbook.reviews.records import Review, ReviewKind


def alert(account: LoadedAccount, command: Alert) -> None:
    announce(account, command.type, command.message, once=command.once)


def note_refused_field(account: LoadedAccount, command: NoteRefusedField) -> Review:
    """All accounts that send the same field share one item."""
    message = (
        f"The proxy refuses requests to {command.provider} that have the {command.kind} {command.name!r}, because its "
        f"cost is not known. To forward it, add it to allow under [providers.{command.provider}]."
    )
    return flag(account, ReviewKind.REFUSED_FIELD, None, message, about=f"{command.provider}: {command.name}")


def note_provider_trouble(account: LoadedAccount, command: NoteProviderTrouble) -> Review:
    """An event goes out each hour while it lasts. Each day's item shows it to an operator who has no webhook."""
    now, cause = account.context.now, f"{command.provider} {command.trouble}"
    announce(account, "provider.refusing", command.message, once=f"{cause} {now:%F %H}")
    return flag(
        account, ReviewKind.PROVIDER_TROUBLE, None, command.message, about=command.provider, cause=f"{cause} {now:%F}"
    )


def propose_price(account: LoadedAccount, command: ProposePrice) -> Review:
    terms: dict[str, Any] = {"about": command.model, "proposal": command.change, "version": command.change_id}
    return flag(account, ReviewKind.PRICE_CHANGE, None, command.message, **terms)


def price_review_id(model: str, change_id: str) -> str:
    return review_id(ReviewKind.PRICE_CHANGE, model, change_id)
