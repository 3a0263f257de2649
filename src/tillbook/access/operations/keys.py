"""Making and revoking keys and tokens, and what a key may call."""

from collections.abc import Sequence

from msgspec.structs import replace

from tillbook.access.records.keys import KEYS, Key, StoredKey
from tillbook.core.admin_commands import CreateKey, CreateToken, RevokeKey
from tillbook.core.earnings.rules.payees import check_app
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import Forbidden, InvalidRequest
from tillbook.pricing.models import Models, is_among


def create_key(account: LoadedAccount, command: CreateKey) -> Key:
    known = account.context.prices.models
    models = command.models and tuple(
        known.name_of(name) if name.endswith("/*") else known.named(name).name for name in command.models
    )
    check_app(account.context.listings_among(command.app, ()), command.app)
    labels = {"user": command.user, "feature": command.feature, "app": command.app}
    return _store(account, command, "key", role="customer", models=models, **labels)


def create_token(account: LoadedAccount, command: CreateToken) -> Key:
    return _store(account, command, "tok", role=command.role)


def revoke_key(account: LoadedAccount, command: RevokeKey) -> Key:
    """Its open holds settle or expire as usual."""
    key = account[KEYS].get(command.id)
    if key is None:
        raise KEYS.missing(command.id)
    if key.revoked_at:
        return replace(key.public(), replayed=True)
    return account.put(replace(key, revoked_at=account.context.now)).public()


def check_models(known: Models, allowed: Sequence[str] | None, models: Sequence[str | None]) -> None:
    if allowed is None:
        return
    for model in models or [None]:
        if model is None or not allows(known, allowed, model):
            raise Forbidden(f"This key may call only {', '.join(allowed)}" + (f", not {model}." if model else "."))


def allows(known: Models, allowed: Sequence[str] | None, model: str) -> bool:
    """The allowed names are resolved here, since a stored key's list is part of its calls' idempotency digests."""
    return allowed is None or model in allowed or any(is_among(known.name_of(name), [model]) for name in allowed)


def _store(account: LoadedAccount, command: CreateKey | CreateToken, prefix: str, **terms: object) -> Key:
    if command.expires_at and command.expires_at <= account.context.now:
        raise InvalidRequest("expires_at must be in the future.", field="expires_at")
    key = StoredKey(
        id=account.context.new_id(prefix),
        account=command.account,
        name=command.name,
        secret_hash=command.secret_hash,
        created_at=account.context.now,
        expires_at=command.expires_at,
        **terms,  # type: ignore[arg-type]
    )
    return account.put(key).public()
