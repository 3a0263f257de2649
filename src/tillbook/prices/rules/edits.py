"""Changing the operator's settings one at a time, and deciding which settings of a file still count."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tillbook.errors import UnknownModel
from tillbook.prices.records.files import PricingFile
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.models import Models

_TABLES = ("models", "aliases", "limits", "markups", "discounts")
_DEFAULTS = Settings()

Key = tuple[str, str]
"""The subject of a setting. It is the same for every spelling, and for a name's own prices and its alias."""


class Setting(NamedTuple):
    field: str
    name: str
    """The key within one of the tables. It is empty for a plain setting."""
    value: Any


def with_news(book: PriceBook, file: PricingFile, taken: Sequence[PricingFile]) -> Settings:
    """Return the settings in force, with those that differ between this file and the last one that was taken."""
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
    """Return the settings under a file. It decides each one that it or an earlier file has had, and the others stay."""
    of_files = {key: None for one in taken for key in _by_key(book, one.settings)}
    return _joined(_by_key(book, book.settings) | of_files | _by_key(book, file))


def with_settings(book: PriceBook, *changes: Setting) -> Settings:
    """Return the changed settings. `None` removes one, and a name's own prices and its alias replace each other."""
    settings: dict[Key, Setting | None] = {**_by_key(book, book.settings)}
    for change in changes:
        key = _key(book.models, change)
        if change.value is not None:
            settings[key] = change
        elif (standing := settings.get(key)) and standing.field == change.field:
            del settings[key]
    return _joined(settings)


def own_price(settings: Settings, model: str) -> Setting | None:
    """Return the prices or the alias that the operator has given this very name."""
    named = (Setting(field, *entry) for field in ("models", "aliases") for entry in getattr(settings, field).items())
    return next((setting for setting in named if setting.name.lower() == model.lower()), None)


def _by_key(book: PriceBook, settings: Settings) -> dict[Key, Setting]:
    """Return the settings by their keys, without those that have their default value."""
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
            name = models.spelled(name)
    return "models" if field == "aliases" else field, name.lower()


def _joined(settings: Mapping[Key, Setting | None]) -> Settings:
    fields: dict[str, Any] = {table: {} for table in _TABLES}
    for field, name, value in filter(None, settings.values()):
        if field in _TABLES:
            fields[field][name] = value
        else:
            fields[field] = value
    return Settings(**fields)
