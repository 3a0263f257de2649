"""The money taken back from a payment.

PayPal may tell of the same money as a dispute, a reversal and a refund, so none of them is read without the others.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from tillbook.payments.rails.paypal.client import DISPUTES, ORDERS, REFUNDS, Client, NotPermitted
from tillbook.payments.rails.paypal.disputes import Dispute, reversed_in_all
from tillbook.payments.rails.paypal.objects import Capture, Link, Order, Refund, link
from tillbook.payments.rails.paypal.transactions import REVERSALS, TransactionPage, search_transactions
from tillbook.payments.records.facts import Fact


class _Listed(Struct):
    dispute_id: str


class _Page(Struct):
    items: tuple[_Listed, ...] = ()
    links: tuple[Link, ...] = ()


async def reversals(client: Client, capture: Capture, *known: Refund | Dispute) -> list[Fact]:
    """Return all that has gone back of a capture. The `known` records count even if PayPal's lists lack them."""
    refunds = {each.id: each for each in known if isinstance(each, Refund)}
    disputes = {each.dispute_id: each for each in known if isinstance(each, Dispute)}
    for id in await refund_ids(client, capture) or ():
        if id not in refunds:
            refunds[id] = await client.get(REFUNDS, id, Refund)
    with suppress(NotPermitted):
        async for id in dispute_ids(client, disputed_transaction_id=capture.id):
            if id not in disputes:
                disputes[id] = await client.get(DISPUTES, id, Dispute)

    ours = [refund for refund in refunds.values() if refund.capture == capture.id]
    is_won = any(dispute.state == "won" for dispute in disputes.values())
    unnoted = [each for each in ours if is_won and not each.is_reversal and await _is_listed_as_reversal(client, each)]
    taken = [each for each in ours if each.is_reversal or each in unnoted]
    given = [each for each in ours if each not in taken]
    standing = [refund for refund in given if refund.stands]
    is_unexplained = capture.is_refunded and not ours
    # Disputes come first, so that the refund which pays one is never taken on top of it.
    return [
        *(fact for dispute in disputes.values() for fact in dispute.facts_about(capture.id, standing, is_unexplained)),
        *(replace(each, status="CANCELLED").as_fact() for each in unnoted),  # It may have been booked as a refund.
        *reversed_in_all(capture.id, taken, list(disputes.values())),
        *(refund.as_fact() for refund in given),
    ]


async def refund_ids(client: Client, capture: Capture) -> list[str] | None:
    """List a capture's refunds from its order, or return `None` if PayPal does not show the order."""
    id = capture.supplementary_data.related_ids.order_id
    order = await client.find(ORDERS, id, Order) if id else None
    return [refund.id for unit in order.purchase_units for refund in unit.payments.refunds] if order else None


async def dispute_ids(client: Client, **filters: str) -> AsyncIterator[str]:
    query = filters | {"page_size": "50"}
    while True:
        page = (await client.search(DISPUTES, "Disputes", query)).result(_Page)
        for item in page.items:
            yield item.dispute_id
        if not (following := link(page.links, "next")):
            return
        # Only the query is followed, so the token goes to no other address.
        query = dict(parse_qsl(urlsplit(following).query.replace("+", "%2B")))


async def _is_listed_as_reversal(client: Client, refund: Refund) -> bool:
    """Ask the transaction search what a refund really is. It lags by hours, so it is asked only after a win."""
    start, end = refund.create_time - timedelta(days=1), refund.create_time + timedelta(days=1)
    with suppress(NotPermitted):
        answer = await search_transactions(client, start, end, transaction_id=refund.id)
        listed = answer.result(TransactionPage).transactions if answer.is_ok else []
        return any(each.transaction_id == refund.id and each.transaction_event_code in REVERSALS for each in listed)
    return False
