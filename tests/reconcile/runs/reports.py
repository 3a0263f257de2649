"""Calls, and reports about them. A token costs 1 µ$ going in and 2 µ$ coming out, and sells for half as much again."""

import csv
import os
from datetime import timedelta

import pytest

from tests.support import NOON
from tillbook import Usage

MODEL, DEAR = "openai/small", "openai/large"
PRICING = {
    "markup_bps": 5000,
    "models": {
        MODEL: {"input_mtok": "1", "output_mtok": "2", "cache_read_mtok": "0.5"},
        DEAR: {"input_mtok": "10", "output_mtok": "20"},
    },
}
DAY = NOON.date()
NEXT_DAY = DAY + timedelta(days=1)
MILLION = 1_000_000

on_sqlite = pytest.mark.parametrize("place", ["sqlite"])


def configured(**source):
    return {"pricing": PRICING, "reconcile": {"openai": source}}


def with_source(**source):
    return pytest.mark.parametrize("config", [configured(**source)], ids=[""])


def write_report(path, rows, made_at):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({column: None for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)
    os.utime(path, (made_at.timestamp(),) * 2)
    return path


def row(id, tokens=1000, **more):
    return {"provider_request_id": id, "input_tokens": tokens, **more}


def total(tokens=None, model="small", day=DAY, **more):
    return {"day": day, "model": model, "input_tokens": tokens, **more}


def reserve(ledger, account="acme", **labels):
    return ledger.reserve(account, model=MODEL, input_tokens=1000, max_output_tokens=0, **labels)


def call(ledger, id=None, tokens=1000, account="acme", **labels):
    hold = reserve(ledger, account, **labels)
    return ledger.settle(hold.id, usage=Usage(input_tokens=tokens), provider_request_id=id)


def spent(ledger, account="acme"):
    return -sum(entry.amount for entry in ledger.entries(account) if entry.kind in ("charge", "adjustment", "refund"))


def variance(ledger):
    """What the house has booked beyond the cost of calls, less what it billed of that."""
    return -ledger.trial_balance().accounts.get("variance", 0)


def found(result):
    return sorted((finding.kind, finding.outcome, finding.amount, finding.cost) for finding in result.findings)


def owed(ledger):
    """To providers: the cost of calls, and the variances."""
    return ledger.trial_balance().accounts.get("providers", 0)
