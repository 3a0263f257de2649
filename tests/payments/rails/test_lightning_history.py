"""A real ledger reads its invoices back from a node that other programs use too."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from tests.payments.rails.till import BOUGHT
from tests.support import journal
from tillbook import usd
from tillbook.errors import InvalidRequest
from tillbook.payments.rails import lightning
from tillbook.payments.rails.stamps import Stamper


@pytest.fixture
def node(connect):
    return connect("lightning")


def reconciled(till):
    [report] = till.ledger.reconcile_rails("lightning")
    assert report.error is None
    return report.read


def test_every_page_is_read_and_only_our_settled_invoices_count(till, node, monkeypatch):
    monkeypatch.setattr(lightning, "_PAGE", 2)
    for memo in ("coffee", "", "top_floor"):
        node.sell(memo)
    till.top_up(node)
    node.pay(till.top_up(node), state="ACCEPTED")
    node.pay(till.top_up(node))
    assert [reconciled(till), reconciled(till)] == [1, 1]
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


def test_an_invoice_of_the_last_release_counts_even_after_a_new_macaroon(till, node, monkeypatch):
    paying = node.pay(top_up := till.top_up(node))
    node.invoices[paying.payment_id]["memo"] = top_up.id
    monkeypatch.setattr("tests.payments.rails.stand_ins.lightning.MACAROON", "abcd")
    till.set_up("lightning", till.rails["lightning"] | {"macaroon": "abcd"})
    assert (reconciled(till), journal(till.ledger)) == (1, BOUGHT)


@pytest.mark.parametrize(("settled_hours_ago", "read"), [(23, 1), (25, 0)])
def test_the_window_goes_by_when_an_invoice_settled(till, node, settled_hours_ago, read):
    invoice, now = node.invoices[node.pay(till.top_up(node)).payment_id], int(time.time())
    invoice |= {"creation_date": str(now - 26 * 3600), "settle_date": str(now - settled_hours_ago * 3600)}
    assert reconciled(till) == read


def test_a_copied_memo_buys_nothing(till, node):
    copy = node.sell(node.scan(till.top_up(node)).description, 26_056)
    reconciled(till)
    assert (till.balance, till.reviews()) == (0, [("unmatched_payment", copy)])


@pytest.mark.parametrize("is_ours", [True, False])
def test_the_stamp_places_a_payment_whose_top_up_is_not_here(till, node, is_ours):
    rail = lightning.Lightning(till._host._ledger.rails.named("lightning").settings, None)
    rail.stamper = till._host._ledger.rails.stamper if is_ours else Stamper("another ledger's")
    known = till.top_up(node)
    lost = replace(known, id=known.id[:-4] + "ffff")
    node.pay(asyncio.run(rail.open(lost)))
    reconciled(till)
    assert journal(till.ledger) == (BOUGHT if is_ours else [])
    assert "unmatched_payment" not in dict(till.reviews())


def test_a_payment_that_is_credited_by_hand_is_checked_with_the_node(till, node):
    sold, unpaid = node.sell("coffee"), till.top_up(node).reference
    for id, amount, complaint in [
        ("0" * 64, "25", "no completed payment"),
        ("../invoices", "25", "no completed payment"),
        (unpaid, "25", "no completed payment"),
        (sold.upper(), "25", "lower case"),
        (sold, "2500", "cannot buy"),
    ]:
        with pytest.raises(InvalidRequest, match=complaint):
            till.ledger.record_payment("acme", usd(amount), payment_id=id, rail="lightning")
    till.ledger.record_payment("acme", usd("25"), payment_id=sold, rail="lightning")
    assert till.balance == usd("25")
