"""Finding the model that a report names: by an id, a display name such as "Claude Opus 4.5", or a dated slug."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from tillbook.errors import UnknownModel
from tillbook.pricing.models import ROUTING_VARIANTS, Models, provider_of

_DATED = re.compile(r"(?P<stem>.+?)-(?:20\d\d-?|(?=\d\d-))(?P<month>[01]\d)-?(?P<day>[0-3]\d)")
_FINE_TUNED = re.compile(r"(?P<base>ft:[^:]+):.*")
_FAMILY, _VERSION = r"([a-z]+)", r"(\d+(?:[.-]\d{1,2})?)"
_CLAUDE = re.compile(rf"(?<=claude-)(?:{_FAMILY}-{_VERSION}|{_VERSION}-{_FAMILY})(?=-|$)")


class ModelNames:
    """A provider's models in a price book, by the names that its reports give them."""

    def __init__(self, models: Models, provider: str) -> None:
        self._models, self._provider = models, provider
        self.candidates = lru_cache(maxsize=4096)(self._candidates)
        self.possible_model = lru_cache(maxsize=4096)(self._possible_model)

    def full_name(self, name: str) -> str:
        """Return the model's `provider/model` in the price book, or else the name as it is, behind its provider."""
        return next(iter(self.candidates(name)), f"{self._provider}/{name}")

    def respelled(self, full_name: str) -> str:
        """Return the price book's spelling of a name that already has its provider."""
        return self.full_name(full_name.partition("/")[2])

    def wider_names(self, full_name: str) -> list[str]:
        """Return the other models under which a report may list this one, such as a snapshot's family."""
        name = full_name.partition("/")[2]
        found = (self.full_name(spelling) for spelling in _spellings(name))
        return [other for other in dict.fromkeys(found) if other != full_name]

    def is_known(self, full_name: str) -> bool:
        """Return whether the name is the price book's own spelling of a model."""
        return full_name in self.candidates(full_name.partition("/")[2])

    def spelling(self, name: str) -> str:
        """Return the name in a spelling that the price book knows, if there is one."""
        return next(iter(self.candidates(name).values()), name)

    def _possible_model(self, name: str) -> str | None:
        """Return the model that a caller's spelling means: empty if it may be any, `None` if another provider's."""
        if provider_of(name):
            try:
                if self._models.provider(provider_of(name)) != self._provider:
                    return None
            except UnknownModel:
                return None
            name = name.partition("/")[2]
        elif name and not self.candidates(name):
            with suppress(UnknownModel):
                self._models.named(name)
                return None
        return next(iter(self.candidates(name)), "") if name else ""

    def _candidates(self, name: str) -> dict[str, str]:
        """Return the models that the name may mean, likeliest first, each with the spelling that found it."""
        found: dict[str, str] = {}
        for spelling in _spellings(name):
            with suppress(UnknownModel):
                found.setdefault(self._models.served(spelling, (), self._provider).name, spelling)
        return found


def _spellings(name: str) -> Iterator[str]:
    slug = "-".join(name.lower().split())
    if fine_tuned := _FINE_TUNED.fullmatch(slug):
        yield from (slug, fine_tuned["base"])
        return
    stem, _, variant = slug.rpartition(":")
    if stem and variant.isalpha():
        yield from (f"{spelling}:{variant}" for spelling in _spellings(stem))
        if variant in ROUTING_VARIANTS:
            yield from _spellings(stem)
        return
    stems = [slug]
    if dated := _DATED.fullmatch(slug):
        stems += [f"{dated['stem']}-{dated['month']}{dated['day']}", dated["stem"]]
    for stem in stems:
        # Anthropic has put a version both before and after the family, and writes 4.5 as 4-5 in its ids.
        for ordered in (stem, _CLAUDE.sub(lambda parts: "-".join(filter(None, parts.groups()[::-1])), stem)):
            yield from (ordered, ordered.replace(".", "-"))
    yield name
