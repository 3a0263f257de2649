"""Checking that a request has only fields that are understood, and names only its own customer's stored objects."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import islice

from tillbook.access.records.keys import Key
from tillbook.backends.embedded import Embedded
from tillbook.config.services import Provider
from tillbook.core.accounts.catching_up import current_account
from tillbook.core.accounts.records import AccountState
from tillbook.core.calls.operations.notices import NoteRefusedField
from tillbook.core.calls.records.stored_objects import Kind, StoredObject
from tillbook.core.calls.rules.allowed_models import allows
from tillbook.db.lanes import CALLS, read_for
from tillbook.errors import Forbidden, InsufficientCredit, InvalidRequest, NotFound, TillbookError, UnknownModel
from tillbook.plans.records.plans import Plan
from tillbook.pricing.book import PriceBook
from tillbook.pricing.cards import is_free
from tillbook.providers.endpoints.call import ProviderCall
from tillbook.providers.endpoints.habits import is_private_model
from tillbook.providers.endpoints.survey import Survey, Unknown
from tillbook.providers.endpoints.vocabulary import snake_case
from tillbook.providers.wire import is_name
from tillbook.proxy.queries import billed_answers, noted_by_others, stored_objects
from tillbook.web.wire import log

MOST_STORED_IDS = 10_000

_A_REAL_NAME = re.compile(r"[\w.:=-]{1,64}", re.ASCII)
# Customers choose these names, so each process raises only so many review items.
_ITEMS_FOR_AN_ACCOUNT, _ITEMS_FOR_A_PROVIDER = 10, 200


class Gate:
    def __init__(self, ledger: Embedded, provider: str, settings: Provider) -> None:
        self._ledger = ledger
        self._provider = provider
        self.allowed = {*settings.allow, *map(snake_case, settings.allow)}
        self.settings = settings
        self._shared = frozenset(settings.shared_ids)
        self._noted: set[str] = set()
        self._noted_by: Counter[str] = Counter()

    async def check(self, call: ProviderCall, key: Key) -> None:
        """Refuse the call, or tell it how large its stored context is."""
        assert key.account
        if refused := call.survey.unknown and first_refused(call.survey, self.allowed):
            await self._tell_the_operator(refused, key.account)
            raise self._refusal(refused[0])
        for name in filter(is_private_model, call.model_names):
            if not self.offers(await self._ledger.prices(), key, name):
                raise no_model(name)
        if call.survey.stored:
            call.stored_sizes = await self._own_objects(call, key.account)

    async def own(self, account: str, id: str, kind: Kind) -> StoredObject | None:
        """Return the account's object of this kind. What a call left behind may be a response or a file."""
        database, kinds = self._ledger.database, (kind, None) if kind in ("response", "file") else (kind,)
        if not is_name(id):
            return None
        for one in await stored_objects(database, account, self._provider, [id]):
            return one if one.kind in kinds and one.is_live(self._ledger.now()) else None
        priced_as = (await self._ledger.prices()).models.provider(self._provider)
        is_billed = kind == "response" and await billed_answers(database, account, priced_as, [id])
        return StoredObject(account, self._provider, id) if is_billed else None

    def offers(self, prices: PriceBook, key: Key, name: str, plan: Plan | None = None, *, byok: bool = False) -> bool:
        """Return whether the key may call a model. A fine-tuned model is offered only if the operator has named it."""
        full_name = f"{self._provider}/{name}"
        try:
            model = prices.models.named(full_name).name
        except UnknownModel:
            return False
        spellings = (full_name, prices.models.spelled(full_name))
        if is_private_model(name) and not (byok or name in self._shared or any(map(prices.settings.names, spellings))):
            return False
        return allows(prices.models, key.models, model) and allows(prices.models, plan.models if plan else None, model)

    async def check_credit(self, key: Key, find_model: Callable[[], Awaitable[str | None]]) -> None:
        """Refuse a call before it is decoded, if its account can pay for nothing and its model is not free."""
        assert key.account
        account = await read_for(CALLS, current_account(self._ledger.services, key.account))
        if not (refusal := lack_of_credit(account)) or (name := await find_model()) is None:
            return
        card = (await self._ledger.prices()).models.named(f"{self._provider}/{name}").card if name else None
        if not card or not any(is_free(schedule.rates) for schedule in card.standard):
            raise refusal

    def _refusal(self, unknown: Unknown) -> InvalidRequest:
        name, field = f"{unknown.name:.64}", f"{unknown.field:.64}"
        return InvalidRequest(
            f"The {unknown.kind} `{name}`{f' in `{field}`' if field != name else ''} is not forwarded, because its "
            f"cost is not known. Leave it out, or ask the operator to add it to `allow` under "
            f"[providers.{self._provider}].",
            field=field,
        )

    async def _tell_the_operator(self, refused: list[Unknown], account: str) -> None:
        for unknown in refused:
            has_room = self._noted_by[account] < _ITEMS_FOR_AN_ACCOUNT and len(self._noted) < _ITEMS_FOR_A_PROVIDER
            if has_room and unknown.name not in self._noted and _A_REAL_NAME.fullmatch(unknown.name):
                self._noted.add(unknown.name)
                self._noted_by[account] += 1
                note = NoteRefusedField(account=account, provider=self._provider, kind=unknown.kind, name=unknown.name)
                try:
                    await self._ledger.run(note)
                except TillbookError as failure:
                    self._noted.discard(unknown.name)
                    log.warning("A refused field could not be noted: %s", failure)

    async def _own_objects(self, call: ProviderCall, account: str) -> dict[str, int | None]:
        """Return the size of each stored object. Another account's object is refused as if it did not exist."""
        for id in self._shared.intersection(call.survey.stored) if self._shared else ():
            if call.survey.stored[id].is_changed:
                raise unchangeable(id)
        named = {id: reference for id, reference in call.survey.stored.items() if id not in self._shared}
        if len(named) > MOST_STORED_IDS:
            raise InvalidRequest(f"A request may name at most {MOST_STORED_IDS:,} stored objects.")
        ids = list(filter(is_name, named))
        database, now = self._ledger.database, self._ledger.now()
        noted = await stored_objects(database, account, self._provider, ids)
        own = {one.id: one.tokens for one in noted if one.is_live(now)}
        doubtful = [id for id in ids if id not in own and not named[id].must_be_own]
        taken = await noted_by_others(database, account, self._provider, doubtful)
        if missing := [id for id in ids if id not in own and named[id].must_be_own]:
            priced_as = (await self._ledger.prices()).models.provider(self._provider)
            own |= await billed_answers(database, account, priced_as, missing)
        for id, reference in named.items():
            if id not in own and (reference.must_be_own or id in taken):
                message = f"This account has nothing stored under `{id:.80}`, which `{reference.field:.64}` names."
                raise NotFound(message, field=f"{reference.field:.64}")
        return own


def first_refused(survey: Survey, allowed: set[str]) -> list[Unknown]:
    """Return the first few unknown fields, tools and items that the operator has not allowed."""
    refused = (one for one in survey.unknown if not (allowed and {one.name, snake_case(one.name)} & allowed))
    return list(islice(refused, _ITEMS_FOR_AN_ACCOUNT))


def lack_of_credit(account: AccountState) -> InsufficientCredit | None:
    """Return the refusal for an account that could pay for nothing, even if its open calls were free."""
    if (available := account.available) is None or available + account.held > 0:
        return None
    message, debt = "This account has no credit left.", account.recovery_debt
    return InsufficientCredit(message, required=1, available=available, retryable=False, recovery_debt=debt)


def unchangeable(id: str) -> Forbidden:
    return Forbidden(f"`{id}` is shared by all customers, so it cannot be changed.")


def no_model(name: str) -> NotFound:
    return NotFound(f"The model {name:.100} is not offered to this key.", field="model")
