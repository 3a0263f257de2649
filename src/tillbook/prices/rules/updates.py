"""Deciding which changes of a catalog go ahead, and describing how two price books differ."""

from tillbook.db.records import digest
from tillbook.prices.records.results import SETTINGS, Impact, PriceChange
from tillbook.prices.rules.adoption import adopted, same_names
from tillbook.prices.rules.changes import Change, Providers, changes_between, settings_changes
from tillbook.pricing.book import PriceBook


def sort_changes(book: PriceBook, providers: Providers) -> tuple[list[Change], list[Change], Providers | None]:
    """Return the changes that go ahead, those that are held, and the resulting catalog if it is a new one."""
    ahead: list[Change] = []
    held: list[Change] = []
    undone = set(book.undone)
    for change in changes_between(book.providers, providers):
        was_undone = not undone.isdisjoint([change_id(change), *_new_rates(change)])
        (held if change.is_drastic or was_undone else ahead).append(change)
    taken = adopted(book.providers, providers, held)
    return ahead, held, taken if ahead or not same_names(book.providers, taken) else None


def unknown_prices(providers: Providers) -> list[PriceChange]:
    return [
        PriceChange(model=f"{id}/{card.id}", unit=None, change=f"{name} is not known; check it, or upgrade Tillbook")
        for id, provider in providers.items()
        for card in provider.decoded().values()
        for name in card.unknown_prices
    ]


def differences(old: PriceBook, new: PriceBook) -> list[PriceChange]:
    # Only a rollback of format 1 has removed models.
    gone = [change.model for change in changes_between(new.providers, old.providers) if change.unit is None]
    settings = settings_changes(old.settings, new.settings)
    kept = [id for id in new.providers if id in old.providers]
    corrected = [id for id in kept if old.providers[id].corrections != new.providers[id].corrections]
    return [
        *map(describe, changes_between(old.providers, new.providers)),
        *(PriceChange(model=f"{id}/*", unit=None, change="new corrections from Tillbook") for id in corrected),
        *(PriceChange(model=model, unit=None, change="model removed") for model in gone),
        *(PriceChange(model=SETTINGS, unit=name, change=text) for name, text in settings),
    ]


def describe(change: Change, last_week: Impact | None = None) -> PriceChange:
    return PriceChange(model=change.model, unit=change.unit, change=str(change), last_week=last_week)


def undone_by(book: PriceBook, restored: PriceBook) -> tuple[str, ...]:
    """Return the ids of the rates that rollbacks took out. An update holds these, whichever rate they would replace."""
    changes = changes_between(restored.providers, book.providers)
    return tuple(sorted({*book.undone, *(rate for change in changes for rate in _new_rates(change))}))


def change_id(change: Change) -> str:
    rates = change.rates or (change.card.standard, change.card.variants)
    return f"{digest((change.model, change.unit, rates)) % 2**64:016x}"


def _new_rates(change: Change) -> list[str]:
    return [f"{digest((change.model, change.unit, rate.new)) % 2**64:016x}" for rate in change.rates]
