"""One account's records, in memory, for the length of a batch. Rules read and change nothing else."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from hashlib import blake2b
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from tillbook.access.records.keys import StoredKey
from tillbook.core.accounts.records import AccountState
from tillbook.core.budgets.records import StoredBudget, Tally, TallyKey
from tillbook.core.calls.records.calls import Charge, Excess, Hold, HoldState, ServiceExcess
from tillbook.core.calls.records.rollups import ProviderSpend
from tillbook.core.calls.records.stored_objects import StoredObject
from tillbook.core.credit.records import Grant, Repayment
from tillbook.core.earnings.records import FormerTerms
from tillbook.core.journal.records import Entry, HouseEntry
from tillbook.core.outbox.records import Message
from tillbook.creators.records import (
    Accrual,
    EarnedCredit,
    GenerationEarnings,
    GrantEarnings,
    Listing,
    MatureEarnings,
    Payout,
    Setback,
    SetbackBacklog,
)
from tillbook.db.need import Need
from tillbook.db.records import SERVICE, Receipt, id_stem
from tillbook.engine.shelves import Asked, NotLoaded, Shelf
from tillbook.errors import NotFound
from tillbook.payments.records.payments import ExchangeRate, Payment, TopUp
from tillbook.pricing.book import PriceBook
from tillbook.reconcile.records import Variance
from tillbook.reviews.records import Incident, Review

Record = TypeVar("Record", bound=msgspec.Struct)
Once = TypeVar("Once", Review, Message)
Shared = (
    Receipt
    | StoredBudget
    | Tally
    | ExchangeRate
    | Listing
    | ProviderSpend
    | ServiceExcess
    | FormerTerms
    | Incident
    | SetbackBacklog
)
"""What belongs to the world rather than to one book."""
_SHARED = frozenset(get_args(Shared))

Source = Payment | EarnedCredit
"""What stands behind purchased credit, and can be reversed."""

_EXCESS_LABELS = ("feature", "model", "alternatives", "byok", "is_open_ended")
# The attribute that keeps each kind of record, and its key there.
_PLACES: dict[type, tuple[str, Callable[[Any], object]]] = {
    Hold: ("holds", attrgetter("id")),
    Charge: ("charges", attrgetter("id")),
    Grant: ("grants", attrgetter("number")),
    Repayment: ("repayments", attrgetter("stop")),
    Entry: ("entries", attrgetter("sequence")),
    HouseEntry: ("house_entries", attrgetter("id")),
    Review: ("reviews", attrgetter("id")),
    Incident: ("incidents", attrgetter("id")),
    Message: ("messages", attrgetter("id")),
    StoredKey: ("keys", attrgetter("id")),
    Receipt: ("receipts", attrgetter("scope", "operation", "key")),
    StoredBudget: ("budgets", attrgetter("id")),
    Tally: ("tallies", attrgetter("series", "period", "subject")),
    TopUp: ("top_ups", attrgetter("id")),
    Payment: ("payments", attrgetter("grant")),
    ExchangeRate: ("rates", attrgetter("currency")),
    Listing: ("listings", attrgetter("id")),
    FormerTerms: ("former_terms", attrgetter("id")),
    Accrual: ("accruals", attrgetter("id")),
    GrantEarnings: ("grant_earnings", attrgetter("grant", "owner")),
    MatureEarnings: ("mature_earnings", attrgetter("account")),
    GenerationEarnings: ("generation_earnings", attrgetter("generation")),
    EarnedCredit: ("earned_credits", attrgetter("grant")),
    Setback: ("setbacks", attrgetter("account", "id")),
    SetbackBacklog: ("backlog", attrgetter("id")),
    Payout: ("payouts", attrgetter("id")),
    Variance: ("variances", attrgetter("id")),
    Excess: ("excesses", attrgetter("user", "key_id", "run", *_EXCESS_LABELS)),
    ServiceExcess: ("service_excesses", attrgetter(*_EXCESS_LABELS)),
    StoredObject: ("stored_objects", attrgetter("provider", "id")),
    ProviderSpend: ("spend", attrgetter("month", "provider")),
}


def digest(content: object) -> int:
    """A 64-bit fingerprint. It is stored, so its recipe never changes."""
    text = msgspec.json.encode(content, order="sorted")
    return int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)


class Gauge(NamedTuple):
    """A budget, and the tally of it that one call counts in."""

    budget: StoredBudget
    tally: TallyKey
    is_enforced: bool
    """No other budget takes its place."""

    @property
    def can_refuse(self) -> bool:
        return self.is_enforced and not self.budget.alert_only

    def __str__(self) -> str:
        return f"Budget {self.budget.id!r}" + (f" for {self.budget.per} {self.tally[2]!r}" if self.budget.per else "")


class World:
    """What all books of a batch share: the time, new ids, prices, rates, listings, idempotency keys and budgets."""

    def __init__(self, now: datetime, entropy: str, prices: Mapping[int, PriceBook], current: int) -> None:
        self.now = self.sure_until = now
        """Nothing expires or matures after `sure_until`, which is before now while the clock may be wrong."""
        self.price_books = prices
        self.current_price_book = current
        self.has_locks = True
        """Without them, no account may change. Such a batch only puts settles into the outbox."""
        self.has_service_budgets = False
        self.has_listed_models = False
        self.asked = asked = Asked(id_stem(now) + entropy)
        self.rates: Shelf[str, ExchangeRate] = Shelf(asked, Need.RATE)
        self.listings: Shelf[str, Listing] = Shelf(asked, Need.LISTING)
        self.former_terms: Shelf[str, FormerTerms] = Shelf(asked, Need.FORMER_TERMS)
        self.receipts: Shelf[tuple[str, str, str], Receipt] = Shelf(asked, Need.RECEIPT)
        self.budgets: Shelf[str, StoredBudget] = Shelf(asked, Need.BUDGET)
        self.tallies: Shelf[TallyKey, Tally] = Shelf(asked, Need.TALLY)
        self.spend: Shelf[tuple[str, str], ProviderSpend] = Shelf(asked, Need.PROVIDER_SPEND)
        self.service_excesses: Shelf[object, ServiceExcess] = Shelf(asked, Need.SERVICE_EXCESSES)
        self.incidents: Shelf[str, Incident] = Shelf(asked, Need.LATEST_INCIDENT)
        self.backlog: Shelf[str, SetbackBacklog] = Shelf(asked, Need.SETBACK_BACKLOG)
        self.new_excesses: list[Excess] = []
        """Those of the holds that this batch has placed."""
        self.budget_to_count: StoredBudget | None = None
        self.budget_to_delete: StoredBudget | None = None
        self._budgets_by_scope: dict[tuple[str, str], dict[str, StoredBudget]] = {}
        self._issued = 0

    @property
    def prices(self) -> PriceBook:
        """The current ones, for new calls."""
        return self.price_books[self.current_price_book]

    def new_id(self, prefix: str) -> str:
        self._issued += 1
        return f"{prefix}_{self.asked.stem}{self._issued:04x}"

    def load(self, record: Shared) -> None:
        shelf, key = _PLACES[type(record)]
        getattr(self, shelf).records[key(record)] = record
        if isinstance(record, StoredBudget):
            self._budgets_by_scope.setdefault((record.account, record.scope), {})[record.id] = record

    def listings_among(self, app: str | None, models: Iterable[str]) -> dict[str, Listing]:
        """Until a model has been listed, no model's listing is loaded. Only this batch can then have made one."""
        of_model = self.listings.get if self.has_listed_models else self.listings.records.get
        return {listing.id: listing for listing in (self.listings.get(app), *map(of_model, models)) if listing}

    def budgets_in(self, account: str, scope: str) -> Iterable[StoredBudget]:
        if account == SERVICE and (scope or not self.has_service_budgets):
            return ()
        self.asked.require(Need.BUDGETS, account, scope)
        return self._budgets_by_scope.get((account, scope), {}).values()


class Book:
    # Slots, because a batch makes hundreds of books.
    __slots__ = (
        *("world", "account", "exists", "moment", "has_budgets", "gauges", "risen", "moves"),
        *(shelf for kind, (shelf, _) in _PLACES.items() if kind not in _SHARED),
        *("_reports", "_sole_charges", "_spent_purchases", "_as_loaded", "_was_stored", "_undo"),
    )

    def __init__(self, world: World, account: AccountState, exists: bool = True) -> None:
        self.world, self.account, self.exists = world, account, exists
        self.moment = world.now
        """When the cause of the current change occurred: now, or when something fell due."""
        self.has_budgets = world.has_locks and (account.budgeted or world.has_service_budgets)
        asked, owner = world.asked, (account.id,)
        self.holds: Shelf[str, Hold] = Shelf(asked, Need.HOLD, owner)
        self.charges: Shelf[str, Charge] = Shelf(asked, Need.CHARGE, owner)
        self.grants: Shelf[int, Grant] = Shelf(asked, Need.GRANT, owner)
        self.repayments: Shelf[int, Repayment] = Shelf(asked, Need.REPAYMENTS, owner)
        self.entries: Shelf[int, Entry] = Shelf(asked, Need.ENTRY, owner)
        self.reviews: Shelf[str, Review] = Shelf(asked, Need.REVIEW, owner)
        self.messages: Shelf[str, Message] = Shelf(asked, Need.MESSAGE, owner)
        self.keys: Shelf[str, StoredKey] = Shelf(asked, Need.KEY, owner)
        self.top_ups: Shelf[str, TopUp] = Shelf(asked, Need.TOP_UP, owner)
        self.payments: Shelf[int, Payment] = Shelf(asked, Need.PAYMENT_OF_GRANT, owner)
        self.payouts: Shelf[str, Payout] = Shelf(asked, Need.PAYOUT, owner)
        self.variances: Shelf[str, Variance] = Shelf(asked, Need.VARIANCE)
        self.grant_earnings: Shelf[tuple[int, str], GrantEarnings] = Shelf(asked, Need.GRANT_EARNINGS, owner)
        self.mature_earnings: Shelf[str, MatureEarnings] = Shelf(asked, Need.MATURE_EARNINGS, owner)
        self.generation_earnings: Shelf[int, GenerationEarnings] = Shelf(asked, Need.GENERATION_EARNINGS, owner)
        self.earned_credits: Shelf[int, EarnedCredit] = Shelf(asked, Need.EARNED_CREDITS, owner)
        self.setbacks: Shelf[tuple[str, str], Setback] = Shelf(asked, Need.SETBACKS, owner)
        self.excesses: Shelf[object, Excess] = Shelf(asked, Need.EXCESSES, owner)
        # These three are never loaded: they have only what this batch adds.
        self.accruals: dict[str, Accrual] = {}
        self.house_entries: dict[str, HouseEntry] = {}
        self.stored_objects: dict[tuple[str, str], StoredObject] = {}
        self.gauges: dict[object, list[Gauge]] = {}
        """By the labels and time of the calls that they count."""
        self.risen: list[Gauge] = []
        """Those that the current command may have taken past a threshold."""
        self.moves: dict[int, int] = {}
        """Changes to grants and debt that the next entry will record."""
        self._reports: dict[tuple[str, int], str] = {}
        """Charge ids by the provider's request id and the digest of the usage."""
        self._sole_charges: dict[str, str | None] = {}
        """Charge ids by the provider's request id. The id is `None` where several charges share the provider's."""
        self._spent_purchases: set[int] = set()
        self._as_loaded, self._was_stored = replace(account), exists
        self._undo: list[tuple[dict[Any, Any], object, object]] = []

    @property
    def is_due(self) -> bool:
        return self.world.has_locks and self.account.is_due(self.world.sure_until)

    def hold(self, id: str) -> Hold:
        if id not in self.holds:
            raise NotFound(f"There is no hold {id!r}.")
        return self.holds[id]

    def charge(self, id: str) -> Charge:
        if id not in self.charges:
            raise NotFound(f"There is no charge {id!r}.")
        return self.charges[id]

    def charge_reported_as(self, provider_request_id: str, digest: int) -> Charge | None:
        self.world.asked.require(Need.REPORTED_CHARGE, self.account.id, provider_request_id, digest)
        return self.charges.get(self._reports.get((provider_request_id, digest)))

    def sole_charge_for(self, provider_request_id: str) -> Charge | None:
        """The only charge with this id. One that is no estimate may be left out."""
        self.world.asked.require(Need.SOLE_ESTIMATE, self.account.id, provider_request_id)
        return self.charges.get(self._sole_charges.get(provider_request_id))

    def has_corrected(self, provider_request_id: str, receipt_key: tuple[str, str, str]) -> bool:
        """A reconciliation loads all receipts for the provider's id, since it cannot know the key beforehand."""
        receipts = self.world.receipts
        has_all = (self.account.id, provider_request_id) in self.world.asked.keys[Need.CORRECTIONS]
        return receipt_key in (receipts.records if has_all else receipts)

    def repayments_of(self, start: int, stop: int) -> Iterable[Repayment]:
        """All that touch this stretch of the debt line, and maybe others."""
        account, stop = self.account.id, min(stop, self._as_loaded.borrowed)
        ranges: Collection[Any] = self.world.asked.keys[Need.REPAYMENTS]
        is_loaded = start >= stop or (account, start, stop) in ranges
        if not (is_loaded or any(id == account and low <= start and stop <= high for id, low, high in ranges)):
            raise NotLoaded(f"A rule read REPAYMENTS {account, start, stop}, which was not loaded.")
        return self.repayments.records.values()

    def earnings_from(self, grant: int) -> list[GrantEarnings]:
        """The sums of the stored accruals. A grant that this batch made has none."""
        if grant > self._as_loaded.sequence:
            return []
        return [sums for sums in self.grant_earnings.after(Need.GRANT_EARNINGS, grant) if sums.grant == grant]

    def stored_excesses(self) -> Iterable[Excess]:
        if not self._as_loaded.has_ceilings:
            return ()
        return self.excesses.after(Need.EXCESSES, self.world.now, int(self.has_budgets))

    def source(self, grant: int) -> Source:
        return self.earned_credits.records.get(grant) or self.payments[grant]

    def reversed_credit(self, grant: int) -> EarnedCredit | None:
        """The earned credit behind a grant, if it is in doubt since some of it was clawed back."""
        if self._as_loaded.has_earned_credit:
            self.world.asked.require(Need.REVERSED_CREDITS, self.account.id)
        earned = self.earned_credits.records.get(grant)
        return earned if earned and earned.was_reversed else None

    def owing_sources(self) -> list[Source]:
        """Oldest first."""
        if self._as_loaded.recovery_debt:
            self.world.asked.require(Need.OWING_PAYMENTS, self.account.id)
        return [source for source in self._sources() if source.owed]

    def reversed_sources(self) -> list[Source]:
        """Oldest first."""
        self.world.asked.require(Need.REVERSED_PAYMENTS, self.account.id)
        return [source for source in self._sources() if source.clawed_back]

    def short_source(self, grant: int) -> Source | None:
        """What is behind a grant, if it has a shortfall. That needs spent credit or a clawback in this batch."""
        payment = self.payments.get(grant) if grant in self._spent_purchases else self.payments.records.get(grant)
        source = payment or self.reversed_credit(grant)
        return source if source and source.shortfall else None

    def find_payment(self, id: str) -> Payment | None:
        payment = next((payment for payment in self.payments.records.values() if payment.id == id), None)
        if payment is None:
            self.world.asked.require(Need.PAYMENT, self.account.id, id)
        return payment

    def payment(self, id: str) -> Payment:
        if payment := self.find_payment(id):
            return payment
        raise NotFound(f"There is no payment {id!r}.")

    def load(self, record: msgspec.Struct) -> None:
        shelf, key = self._place_of(record)
        shelf[key] = record
        if isinstance(record, Hold):
            if record.state is HoldState.OPEN:
                # A call has no charge while its hold is open, so a settle is spared that look-up.
                self.world.asked.absent.add(record.charge_id)
        elif isinstance(record, Grant) and record.kind == "purchased" and not record.live:
            self._spent_purchases.add(record.number)

    def put(self, record: Record) -> Record:
        shelf, key = self._place_of(record)
        self._undo.append((shelf, key, shelf.get(key)))
        shelf[key] = record
        return record

    def put_unless_stored(self, record: Once) -> Once:
        """For a record whose id follows from its content. It needs no look-up, since the store keeps the first."""
        shelf, key = self._place_of(record)
        return shelf.get(key) or self.put(record)

    def due_by(self, time: datetime | None) -> None:
        if time and (self.account.due_at is None or time < self.account.due_at):
            self.account.due_at = time

    def all_or_nothing(self, rule: Callable[..., Any], *arguments: object) -> Any:
        """Run a rule. If it raises, the book is as it was."""
        account, exists, mark = replace(self.account), self.exists, len(self._undo)
        try:
            return rule(self, *arguments)
        except Exception:
            self.account, self.exists, self.moment = account, exists, self.world.now
            self.moves.clear()
            self.risen.clear()
            while len(self._undo) > mark:
                shelf, key, before = self._undo.pop()
                if before is None:
                    del shelf[key]
                else:
                    shelf[key] = before
            raise

    def changes(self) -> Iterator[tuple[msgspec.Struct, Any]]:
        """Each record that has to be written, and what it was, if anything. Tallies and spend are the world's."""
        if self.exists and self.account.id and not (self._was_stored and self.account == self._as_loaded):
            assert self.world.has_locks
            yield self.account, self._as_loaded if self._was_stored else None
        seen, tallies, spend = set(), self.world.tallies.records, self.world.spend.records
        for shelf, key, before in self._undo:
            if shelf is not tallies and shelf is not spend and id(record := shelf[key]) not in seen:
                seen.add(id(record))
                yield record, before

    def _sources(self) -> list[Source]:
        if self._as_loaded.has_earned_credit:
            self.world.asked.require(Need.REVERSED_CREDITS, self.account.id)
        sources: list[Source] = [*self.payments.records.values(), *self.earned_credits.records.values()]
        return sorted(sources, key=attrgetter("grant"))

    def _place_of(self, record: msgspec.Struct) -> tuple[dict[Any, Any], object]:
        shelf, key = _PLACES[type(record)]
        if isinstance(record, Charge) and record.provider_request_id:
            self._reports[record.provider_request_id, record.digest] = record.id
            if self._sole_charges.setdefault(record.provider_request_id, record.id) != record.id:
                self._sole_charges[record.provider_request_id] = None
        place = getattr(self.world if type(record) in _SHARED else self, shelf)
        return place if type(place) is dict else place.records, key(record)
