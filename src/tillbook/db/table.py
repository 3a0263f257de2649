"""Which table keeps which record, and how a record becomes a row and comes back."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from tillbook.access.records.keys import StoredKey
from tillbook.core.accounts.records import AccountState
from tillbook.core.budgets.records import StoredBudget, Tally
from tillbook.core.calls.records.calls import Charge, Excess, Hold, ServiceExcess
from tillbook.core.calls.records.rollups import FIGURES, ProviderSpend, Rollup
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
from tillbook.db.records import EPOCH, MICROSECOND, NOT_STORED, Receipt
from tillbook.payments.records.facts import EarlyReversal
from tillbook.payments.records.payments import ExchangeRate, Payment, TopUp
from tillbook.pricing.book import PriceBook
from tillbook.pricing.price import Line
from tillbook.reconcile.records import Run, Variance
from tillbook.reviews.records import Incident, Review

Record = TypeVar("Record", bound=msgspec.Struct)
Convert = Callable[[Any], Any]

_encode_json = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode_json(value).decode()


class Column(NamedTuple):
    name: str
    sql_type: Literal["text", "bigint", "boolean", "timestamptz", "json"]
    encode: Convert | None = None
    decode: Convert | None = None

    @classmethod
    def of(cls, name: str, annotation: Any) -> "Column":
        if get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation):
            (annotation,) = set(get_args(annotation)) - {NoneType}
        if annotation is str or get_origin(annotation) is Literal:
            return cls(name, "text")
        if annotation is int:
            return cls(name, "bigint")
        if annotation is bool:
            return cls(name, "boolean")
        if annotation is datetime:
            return cls(name, "timestamptz")
        if isinstance(annotation, type) and issubclass(annotation, StrEnum):
            return cls(name, "text", decode={member.value: member for member in annotation}.__getitem__)
        if annotation == tuple[Line, ...]:
            return cls(name, "json", _pack_lines, _unpack_lines)
        return cls(name, "json", decode=msgspec.json.Decoder(annotation).decode)

    def for_sqlite(self) -> "Column":
        match self:
            case Column(sql_type="timestamptz"):
                return self._replace(
                    encode=lambda time: (time - EPOCH) // MICROSECOND, decode=lambda us: EPOCH + us * MICROSECOND
                )
            case Column(sql_type="boolean"):
                return self._replace(encode=int, decode=bool)
            case Column(sql_type="json", encode=pack):
                return self._replace(encode=(lambda value: to_json(pack(value))) if pack else to_json)
            case Column(sql_type="text") if self.decode:
                return self._replace(encode=str)
        return self


class Columns:
    """Some of a table's columns, converted a whole column at a time."""

    def __init__(self, record: type[msgspec.Struct], columns: Iterable[Column]) -> None:
        columns = tuple(columns)
        self.types = {column.name: column.sql_type for column in columns}
        self.sql = ", ".join(f'"{name}"' for name in self.types)
        self._encoders = [(record.__struct_fields__.index(column.name), column.encode) for column in columns]
        self._decoders = [(column.name, column.decode) for column in columns if column.decode]

    def encode(self, rows: Iterable[msgspec.Struct]) -> list[Sequence[Any]]:
        """One list of values for each column. It is empty if they are all null, as most labels are."""
        columns: list[Sequence[Any]] = []
        fields = list(zip(*map(msgspec.structs.astuple, rows), strict=True))
        for position, encode in self._encoders:
            values = fields[position]
            if values[0] is None and values.count(None) == len(values):
                columns.append(())
            else:
                columns.append([None if value is None else encode(value) for value in values] if encode else values)
        return columns

    def as_json(self, rows: Iterable[msgspec.Struct]) -> list[str]:
        return [to_json(values) if values else "[]" for values in self.encode(rows)]

    def decode(self, record: type[Record], row: Iterable[Any]) -> Record:
        fields = dict(zip(self.types, row, strict=False))
        for name, decode in self._decoders:
            if (value := fields[name]) is not None:
                fields[name] = decode(value)
        return record(**fields)


class Table(Generic[Record]):
    def __init__(self, name: str, record: type[Record], key: str, changing: str = "", on_conflict: str = "") -> None:
        """`changing` lists what an update writes."""
        self.name = name
        self.record = record
        self.key = key.split()
        self.changing = changing.split()
        self.on_conflict = on_conflict
        hints = get_type_hints(record)
        columns = {f: Column.of(f, hints[f]) for f in record.__struct_fields__ if f not in NOT_STORED}
        updated = [columns[field] for field in (*self.changing, *self.key)]
        self.postgres = Columns(record, columns.values())
        self.postgres_update = Columns(record, updated)
        self.sqlite = Columns(record, (column.for_sqlite() for column in columns.values()))
        self.sqlite_update = Columns(record, (column.for_sqlite() for column in updated))
        self._fixed = [name for name in columns if name not in self.changing]
        self._fixed_values = attrgetter(*self._fixed)

    def check_update(self, before: Record, after: Record) -> None:
        """An update writes only the changing columns, so a change to another would be lost in silence."""
        if self._fixed_values(before) != self._fixed_values(after):
            names = ", ".join(name for name in self._fixed if getattr(before, name) != getattr(after, name))
            raise AssertionError(f"A rule changed {names} in {self.name}, which is not declared as changing.")


def _pack_lines(lines: tuple[Line, ...]) -> list[tuple[Any, ...]]:
    """Without field names, which would double the size of a charge."""
    return [msgspec.structs.astuple(line)[: None if line.model else -1] for line in lines]


def _unpack_lines(text: str) -> tuple[Line, ...]:
    return tuple(Line(*fields) for fields in msgspec.json.decode(text))


_KEEP_THE_FIRST = "on conflict do nothing"
_KEEP_THE_NEWEST = """
    on conflict (currency) do update set day = excluded.day, rate = excluded.rate where excluded.day >= rates.day
"""
_ADD_UP = """
    on conflict (series, period, subject, shard) do update
    set spent = tallies.spent + excluded.spent, held = tallies.held + excluded.held,
        leased = tallies.leased + excluded.leased, notified = excluded.notified, refused_at = excluded.refused_at
"""
_ROLL_UP = "on conflict (account, grain, period, model, key_id, byok, shard) do update set " + ", ".join(
    f"{figure} = rollups.{figure} + excluded.{figure}" for figure in FIGURES
)
_KEEP_THE_END = """
    on conflict (id) do update set ended_at = excluded.ended_at, error = excluded.error, result = excluded.result
    where excluded.ended_at is not null
"""

PRICE_BOOKS = Table("price_books", PriceBook, "number", on_conflict=_KEEP_THE_FIRST)
ACCOUNTS = Table(
    "accounts",
    AccountState,
    "id",
    "credit_limit paused allowance low_balance display card auto_refill payee markups budgeted balance held sequence "
    "debt borrowed repaid recovery_debt refill_due_at due_at waiting has_ceilings leased booked_at has_earned_credit",
)
GRANTS = Table("grants", Grant, "account number", "remaining live awaited")
REPAYMENTS = Table("repayments", Repayment, "account stop")
HOLDS = Table(
    "holds",
    Hold,
    "id",
    "amount byok_cost state settling provider_request_id usage_so_far amount_so_far expires_at closed_at review_id",
)
CHARGES = Table(
    "charges",
    Charge,
    "id",
    "amount cost refunded absorbed model served_model service_tier usage lines estimated provider_request_id "
    "entry_id draws digest earnings owed_until price_book markup_bps discount_bps reconciled_at "
    "region reported_cost other_models unpriced requested_model refund_surplus markups payees "
    "added_payee",
)
EXCESSES = Table("holds", Excess, "account")
SERVICE_EXCESSES = Table("holds", ServiceExcess, "account")
STORED_OBJECTS = Table("stored_objects", StoredObject, "provider id account", on_conflict=_KEEP_THE_FIRST)
ENTRIES = Table("entries", Entry, "account sequence")
HOUSE_ENTRIES = Table("house_entries", HouseEntry, "id")
REVIEWS = Table("reviews", Review, "id", "message proposal resolution resolved_by resolved_at", _KEEP_THE_FIRST)
INCIDENTS = Table("reviews", Incident, "id")
RECEIPTS = Table("receipts", Receipt, "scope operation key", "target")
BUDGETS = Table(
    "budgets", StoredBudget, "id", " ".join(name for name in StoredBudget.__struct_fields__ if name != "id")
)
TALLIES = Table("tallies", Tally, "series period subject shard", on_conflict=_ADD_UP)
TALLY_TOTALS = Table("tally_totals", Tally, "series period")
KEYS = Table("keys", StoredKey, "id", "revoked_at")
OUTBOX = Table("outbox", Message, "id", "state attempts error lease review_id due_at", _KEEP_THE_FIRST)
TOP_UPS = Table("top_ups", TopUp, "id", "state url reference payment_id failure declines")
PAYMENTS = Table(
    "payments",
    Payment,
    "account grant",
    "id rail top_up is_provisional fee currency rate local_amount local_fee local_step refunds disputes clawed_back "
    "fee_returned taken owed",
)
INBOX = Table("inbox", EarlyReversal, "id", on_conflict=_KEEP_THE_FIRST)
RATES = Table("rates", ExchangeRate, "currency", on_conflict=_KEEP_THE_NEWEST)
LISTINGS = Table("listings", Listing, "id", "owner markup_bps share_bps hosted active")
FORMER_TERMS = Table("former_terms", FormerTerms, "id")
ACCRUALS = Table("accruals", Accrual, "id")
GRANT_EARNINGS = Table("accruals", GrantEarnings, "account grant owner")
MATURE_EARNINGS = Table("accruals", MatureEarnings, "account amount")
GENERATION_EARNINGS = Table("accruals_by_generation", GenerationEarnings, "account generation")
EARNED_CREDITS = Table("earned_credits", EarnedCredit, "account grant", "was_reversed clawed_back taken owed")
SETBACKS = Table("setbacks", Setback, "account id", "is_booked")
SETBACK_BACKLOG = Table("setbacks", SetbackBacklog, "id")
PAYOUTS = Table("payouts", Payout, "id", "state reference failure sent_at checked_at")
ROLLUPS = Table("rollups", Rollup, "account grain period model key_id byok shard", on_conflict=_ROLL_UP)
PROVIDER_SPEND = Table("rollups", ProviderSpend, "month provider")
VARIANCES = Table("variances", Variance, "id", "reported reported_at ours amount draws waiting review_id")
RUNS = Table("runs", Run, "id", on_conflict=_KEEP_THE_END)

_ALL: tuple[Table[Any], ...] = (
    PRICE_BOOKS, ACCOUNTS, GRANTS, REPAYMENTS, HOLDS, CHARGES, ENTRIES, HOUSE_ENTRIES, REVIEWS, RECEIPTS,
    BUDGETS, TALLIES, KEYS, OUTBOX, TOP_UPS, PAYMENTS, INBOX, RATES, LISTINGS, ACCRUALS, PAYOUTS, VARIANCES,
    STORED_OBJECTS, FORMER_TERMS, EARNED_CREDITS, SETBACKS,
)  # fmt: skip
TABLES = {table.record: table for table in _ALL}
