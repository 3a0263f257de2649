"""One account's records, in memory, for the length of a batch. Rules read and change nothing else."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from hashlib import blake2b
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from tillbook.errors import NotFound
from tillbook.pricing.book import PriceBook
from tillbook.rules.account_records import AccountState
from tillbook.rules.bill_records import Variance
from tillbook.rules.budget_records import StoredBudget, Tally, TallyKey
from tillbook.rules.call_records import Charge, Excess, Hold, ServiceExcess
from tillbook.rules.credit_records import Grant, Repayment
from tillbook.rules.earning_records import Accrual, GrantEarnings, Listing, MatureEarnings, Payout
from tillbook.rules.journal_records import Entry, HouseEntry
from tillbook.rules.key_records import StoredKey
from tillbook.rules.outbox_records import Message
from tillbook.rules.payment_records import ExchangeRate, Payment, TopUp
from tillbook.rules.records import EPOCH, Receipt, id_stem
from tillbook.rules.review_records import Review
from tillbook.rules.rollups import ProviderSpend
from tillbook.rules.stored_objects import StoredObject

Record = TypeVar("Record", bound=msgspec.Struct)
Shared = Receipt | StoredBudget | Tally | ExchangeRate | Listing | ProviderSpend | ServiceExcess
"""What belongs to the world rather than to one book."""
_SHARED = frozenset(get_args(Shared))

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
    Message: ("messages", attrgetter("id")),
    StoredKey: ("keys", attrgetter("id")),
    Receipt: ("receipts", attrgetter("scope", "operation", "key")),
    StoredBudget: ("budgets", attrgetter("id")),
    Tally: ("tallies", attrgetter("series", "period", "subject")),
    TopUp: ("top_ups", attrgetter("id")),
    Payment: ("payments", attrgetter("grant")),
    ExchangeRate: ("rates", attrgetter("currency")),
    Listing: ("listings", attrgetter("id")),
    Accrual: ("accruals", attrgetter("id")),
    GrantEarnings: ("grant_earnings", attrgetter("grant", "owner")),
    MatureEarnings: ("mature_earnings", attrgetter("account")),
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
        self.now = now
        self.price_books = prices
        self.current_price_book = current
        self.has_locks = True
        """Without them, no account may change. Such a batch only puts settles into the outbox."""
        self.has_service_budgets = False
        self.has_listed_models = False
        self.rates: dict[str, ExchangeRate] = {}
        self.listings: dict[str, Listing] = {}
        self.receipts: dict[tuple[str, str, str], Receipt] = {}
        self.budgets: dict[str, StoredBudget] = {}
        self.tallies: dict[TallyKey, Tally] = {}
        self.spend: dict[tuple[str, str], ProviderSpend] = {}
        self.service_excesses: dict[object, ServiceExcess] = {}
        self.new_excesses: list[Excess] = []
        """Those of the holds that this batch has placed."""
        self.budget_to_count: StoredBudget | None = None
        self.budget_to_delete: StoredBudget | None = None
        self._budgets_by_scope: dict[tuple[str, str], dict[str, StoredBudget]] = {}
        self._stem = id_stem(now) + entropy
        self._issued = 0

    @property
    def prices(self) -> PriceBook:
        """The current ones, for new calls."""
        return self.price_books[self.current_price_book]

    def new_id(self, prefix: str) -> str:
        self._issued += 1
        return f"{prefix}_{self._stem}{self._issued:04x}"

    def load(self, record: Shared) -> None:
        shelf, key = _PLACES[type(record)]
        getattr(self, shelf)[key(record)] = record
        if isinstance(record, StoredBudget):
            self._budgets_by_scope.setdefault((record.account, record.scope), {})[record.id] = record

    def budgets_in(self, account: str, scope: str) -> Iterable[StoredBudget]:
        return self._budgets_by_scope.get((account, scope), {}).values()


class Book(msgspec.Struct, eq=False):
    """A struct, because a batch makes hundreds, and an ordinary object with so many attributes is slow."""

    world: World
    account: AccountState
    exists: bool = True
    moment: datetime = EPOCH
    """When the cause of the current change occurred: now, or when something fell due."""
    has_budgets: bool = False
    holds: dict[str, Hold] = {}
    charges: dict[str, Charge] = {}
    grants: dict[int, Grant] = {}
    repayments: dict[int, Repayment] = {}
    entries: dict[int, Entry] = {}
    house_entries: dict[str, HouseEntry] = {}
    reviews: dict[str, Review] = {}
    messages: dict[str, Message] = {}
    keys: dict[str, StoredKey] = {}
    top_ups: dict[str, TopUp] = {}
    payments: dict[int, Payment] = {}
    payouts: dict[str, Payout] = {}
    variances: dict[str, Variance] = {}
    accruals: dict[str, Accrual] = {}
    """Only those of this batch. The next two have the sums of those that are stored."""
    grant_earnings: dict[tuple[int, str], GrantEarnings] = {}
    mature_earnings: dict[str, MatureEarnings] = {}
    stored_objects: dict[tuple[str, str], StoredObject] = {}
    """Only those of this batch."""
    excesses: dict[object, Excess] = {}
    gauges: dict[object, list[Gauge]] = {}
    """By the labels and time of the calls that they count."""
    risen: list[Gauge] = []
    """Those that the current command may have taken past a threshold."""
    reports: dict[tuple[str | None, int], str] = {}
    """Charge ids by the provider's request id and the digest of the usage."""
    sole_charges: dict[str | None, str] = {}
    """Charge ids by the provider's request id. The id is empty where several charges share the provider's."""
    moves: dict[int, int] = {}
    """Changes to grants and debt that the next entry will record."""
    _as_loaded: AccountState | None = None
    _undo: list[tuple[dict[Any, Any], object, object]] = []

    def __post_init__(self) -> None:
        self.moment = self.world.now
        self.has_budgets = self.world.has_locks and (self.account.budgeted or self.world.has_service_budgets)
        self._as_loaded = replace(self.account) if self.exists else None

    @property
    def is_due(self) -> bool:
        return self.world.has_locks and self.account.is_due(self.world.now)

    def hold(self, id: str) -> Hold:
        if id not in self.holds:
            raise NotFound(f"There is no hold {id!r}.")
        return self.holds[id]

    def charge(self, id: str) -> Charge:
        if id not in self.charges:
            raise NotFound(f"There is no charge {id!r}.")
        return self.charges[id]

    def find_payment(self, id: str) -> Payment | None:
        return next((payment for payment in self.payments.values() if payment.id == id), None)

    def payment(self, id: str) -> Payment:
        if payment := self.find_payment(id):
            return payment
        raise NotFound(f"There is no payment {id!r}.")

    def load(self, record: msgspec.Struct) -> None:
        shelf, key = self._place_of(record)
        shelf[key] = record

    def put(self, record: Record) -> Record:
        shelf, key = self._place_of(record)
        self._undo.append((shelf, key, shelf.get(key)))
        shelf[key] = record
        return record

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
        if self.exists and self.account.id and self.account != self._as_loaded:
            assert self.world.has_locks
            yield self.account, self._as_loaded
        seen, world = set(), self.world
        for shelf, key, before in self._undo:
            if shelf is not world.tallies and shelf is not world.spend and id(record := shelf[key]) not in seen:
                seen.add(id(record))
                yield record, before

    def _place_of(self, record: msgspec.Struct) -> tuple[dict[Any, Any], object]:
        shelf, key = _PLACES[type(record)]
        if isinstance(record, Charge) and record.provider_request_id:
            self.reports[record.provider_request_id, record.digest] = record.id
            if self.sole_charges.setdefault(record.provider_request_id, record.id) != record.id:
                self.sole_charges[record.provider_request_id] = ""
        return getattr(self.world if type(record) in _SHARED else self, shelf), key(record)
