"""The kinds of record that the product can store, and which of them a ledger lacks."""

import json
from enum import Enum
from typing import Literal, get_args, get_origin, get_type_hints

from tests.release import stored
from tests.support import run_sql
from tillbook.backends.schedule import Schedule
from tillbook.backends.spool.files import Spoolable
from tillbook.core.outbox.records import EVENTS, SETTLES
from tillbook.db.table import TABLES
from tillbook.reconcile.operations.booking import Proposal

LIKE_OTHERS = {
    "reviews": {
        *("dead_settle", "missed_earnings", "payment_in_doubt", "payout_failed", "provider_trouble", "refund_failed"),
        *("refused_field", "storage_in_doubt", "subscription_in_doubt", "unmatched_reversal", "unpaid_storage"),
    },
    "differences": {"absent", "ambiguous", "cost", "crashed", "estimated", "orphan", "price", "unpriced"},
    "sign_ins": {"console", "console link"},
}
"""Kinds that the story leaves out, because a stored one has the same fields and only its words differ."""


def missing(ledger, url, spool):
    lacked = [f"a row in {name}" for name in stored.empty_tables(url)]
    for name, (possible, found) in _kinds(ledger, url, spool).items():
        left_out = LIKE_OTHERS.get(name, set())
        assert left_out <= possible, f"{name} no longer has {left_out - possible}."
        lacked += [f"{name}: {kind}" for kind in sorted(possible - left_out - found)]
    return lacked


def _kinds(ledger, url, spool):
    def distinct(sql):
        return {value for (value,) in run_sql(url, f"select distinct {sql}")}

    def proposed(table, condition):
        proposals = distinct(f"cast(proposal as text) from {table} where proposal is not null and {condition}")
        return {json.loads(proposal)["op"] for proposal in proposals}

    kinds = {
        table.name: (possible, distinct(f"kind from {table.name}"))
        for table in TABLES.values()
        if table.name in stored.tables(url) and (possible := _values(get_type_hints(table.record).get("kind")))
    }
    jobs = [job.name for job in ledger._async._backend.services[Schedule].jobs]
    destinations = {name.removeprefix("Delivery to ") for name in jobs if name.startswith("Delivery to ")}
    unfinished = "from outbox where state <> 'done'"
    errands = distinct(f"substr(id, 5, 3) {unfinished} and destination like 'rail-%'")
    spooled = {json.loads(path.read_bytes())["command"]["op"] for path in spool.glob("*.json")}
    open_items = "from reviews where resolution is null and"
    return kinds | {
        "unfinished messages": ({*destinations, SETTLES, EVENTS, "webhook-ops"}, distinct(f"destination {unfinished}")),
        "errands": ({"top", "ref", "pay"}, errands),
        "spool": (_tags(Spoolable), spooled),
        "open differences": (_tags(Proposal), proposed("differences", "state = 'open'")),
        "corrections": (
            _tags(Proposal) - {"record"},
            proposed("reviews", "resolution is null and kind = 'large_correction'"),
        ),
        "proposals": ({"price_change", "unmatched_payment"}, distinct(f"kind {open_items} proposal is not null")),
        "unbooked calls": ({"settle_after_release"}, distinct(f"kind {open_items} unbooked is not null")),
    }


def _values(hint):
    if isinstance(hint, type) and issubclass(hint, Enum):
        return {kind.value for kind in hint}
    return set(get_args(hint)) if get_origin(hint) is Literal else set().union(*map(_values, get_args(hint)))


def _tags(union):
    return {kind.__struct_config__.tag for kind in get_args(union)}
