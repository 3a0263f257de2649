"""Billing a call again, at corrected prices."""

from msgspec.structs import replace

from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used
from tillbook.pricing.terms import markup_for
from tillbook.rules.bill_commands import RepriceCall
from tillbook.rules.bill_records import Finding
from tillbook.rules.billing import bill, current_discount, quoted
from tillbook.rules.book import Book
from tillbook.rules.reconciling import finding_of, is_caller_priced
from tillbook.rules.records import EntryKind


def reprice_call(book: Book, command: RepriceCall) -> Finding | None:
    """At the current book's rates. A price or a cost that did not come from the bad book stays."""
    before, new = book.charge(command.charge_id), book.world.prices
    if before.price_book != command.price_book or not (before.usage and before.model) or is_caller_priced(before):
        return None
    old, call = book.world.price_books[before.price_book], replace(before, price_book=new.number)
    if not before.byok and before.markup_bps == markup_for(old, None, before.model):
        call = replace(call, markup_bps=markup_for(new, None, before.model))
    if old.discounts.get(provider := provider_of(before.model)) != new.discounts.get(provider):
        call = replace(call, discount_bps=current_discount(book, call, before.model))
    call, _ = quoted(new, call, Used(usage=before.usage, estimated=before.estimated))
    if before.reconciled_at and abs(before.cost - sum(line.cost for line in before.lines)) > 1:
        call = replace(call, cost=before.cost)
    if (call.amount, call.absorbed, call.cost) == (before.amount, before.absorbed, before.cost):
        return None
    if not command.dry_run:
        reason = f"repriced from price book {old.number} to {new.number}"
        bill(book, replace(call, digest=before.digest), command, reason, EntryKind.ADJUSTMENT)
    return finding_of("price", before, call)
