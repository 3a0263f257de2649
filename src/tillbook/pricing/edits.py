"""Changing the operator's settings one at a time, and deciding which settings of a file still count."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct

from tillbook.errors import UnknownModel
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.models import Models

_TABLES = ("models", "aliases", "limits", "markups", "discounts")
_DEFAULTS = Settings()

Key = tuple[str, str]
"""What a setting decides. It is the same for every spelling, and for a name's own prices and its alias."""


class Setting(NamedTuple):
    field: str
    name: str
    """The key within one of the tables. It is empty for a plain setting."""
    value: Any


class Origin(Struct, frozen=True):
    """Where a configuration file lies, and when it was last saved."""

    host: str
    path: str
    saved_ns: int


class PricingFile(Struct, frozen=True):
    """A configuration's `[pricing]` section. One that was given as a dict has no origin."""

    settings: Settings
    origin: Origin | None = None

    def is_news(self, taken: Sequence["PricingFile"]) -> bool:
        """A file is stale if the ledger has taken the same settings before, unless someone has just edited them in."""
        if self.is_edit_of(taken):
            return self.settings != taken[-1].settings
        return all(self.settings != earlier.settings for earlier in taken)

    def is_edit_of(self, taken: Sequence["PricingFile"]) -> bool:
        """Whether this is the very file that the ledger took last, and it has been saved since."""
        now, then = self.origin, taken[-1].origin if taken else None
        return bool(now and then and (now.host, now.path) == (then.host, then.path) and now.saved_ns > then.saved_ns)


def with_news(book: PriceBook, file: PricingFile, taken: Sequence[PricingFile]) -> Settings:
    """The settings in force, with those that differ between this file and the last one that was taken."""
    in_force, given = _by_key(book, book.settings), _by_key(book, file.settings)
    earlier = [_by_key(book, one.settings) for one in taken] or [{}]
    last, changes = earlier[-1], {}
    for key in last | given:
        # A copy of an older file may have been edited. Its old values must not undo a rollback or a direct change.
        was_overruled = in_force.get(key) != last.get(key)
        is_stale = (
            was_overruled and not file.is_edit_of(taken) and any(old.get(key) == given.get(key) for old in earlier)
        )
        if given.get(key) != last.get(key) and not is_stale:
            changes[key] = given.get(key)
    return _joined(in_force | changes)


def with_whole_file(book: PriceBook, file: Settings, taken: Sequence[PricingFile]) -> Settings:
    """The file decides every setting that it or any earlier file has had. The others stay."""
    of_files = {key: None for one in taken for key in _by_key(book, one.settings)}
    return _joined(_by_key(book, book.settings) | of_files | _by_key(book, file))


def with_settings(book: PriceBook, *changes: Setting) -> Settings:
    """A value of `None` removes a setting. A name's own prices replace its alias, and the other way round."""
    settings: dict[Key, Setting | None] = {**_by_key(book, book.settings)}
    for change in changes:
        key = _key(book.models, change)
        if change.value is not None:
            settings[key] = change
        elif (standing := settings.get(key)) and standing.field == change.field:
            del settings[key]
    return _joined(settings)


def own_price(settings: Settings, model: str) -> Setting | None:
    """The prices or the alias that the operator has given this very name."""
    named = (Setting(field, *entry) for field in ("models", "aliases") for entry in getattr(settings, field).items())
    return next((setting for setting in named if setting.name.lower() == model.lower()), None)


def _by_key(book: PriceBook, settings: Settings) -> dict[Key, Setting]:
    """A setting that has its default value is left out."""
    models = Models(book.providers, book.settings.models | settings.models, book.settings.aliases | settings.aliases)
    found = {}
    for field in Settings.__struct_fields__:
        if field in _TABLES:
            for name, value in getattr(settings, field).items():
                key = _key(models, setting := Setting(field, name, value))
                # Two spellings of one name both stay, so that the check of the names refuses them.
                found[(f"second {field}", name) if key in found else key] = setting
        elif (value := getattr(settings, field)) != getattr(_DEFAULTS, field):
            found[field, ""] = Setting(field, "", value)
    return found


def _key(models: Models, setting: Setting) -> Key:
    field, name, _ = setting
    with suppress(UnknownModel):
        if field == "markups":
            name = models.pattern(name)
        elif field == "discounts":
            name = models.provider(name)
        elif field == "aliases":
            name = f"{models.provider(name.partition('/')[0])}/{name.partition('/')[2]}"
    return "models" if field == "aliases" else field, name.lower()


def _joined(settings: Mapping[Key, Setting | None]) -> Settings:
    fields: dict[str, Any] = {table: {} for table in _TABLES}
    for field, name, value in filter(None, settings.values()):
        if field in _TABLES:
            fields[field][name] = value
        else:
            fields[field] = value
    return Settings(**fields)
