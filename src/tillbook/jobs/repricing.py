"""Correcting the charges that were made under a bad price book."""

from msgspec import Struct

from tillbook.errors import InvalidRequest, NotFound
from tillbook.jobs.findings import Findings, FindingSum
from tillbook.rules.bill_commands import RepriceCall
from tillbook.rules.bill_records import Finding
from tillbook.store import price_books
from tillbook.store.bill_queries import BillQueries
from tillbook.store.database import Database
from tillbook.store.engine import Engine


class Repricing(Struct, frozen=True, kw_only=True):
    price_book: int
    to: int
    dry_run: bool
    calls: int
    """Those that stand under the bad book, whether or not they change."""
    open_holds: int
    """They will still settle under it."""
    sums: list[FindingSum]
    findings: list[Finding]


async def reprice(database: Database, engine: Engine, number: int, *, dry_run: bool, actor: str) -> Repricing:
    if number > (current := (await price_books.history(database))[-1].number):
        raise NotFound(f"There is no price book {number}.")
    if number == current:
        raise InvalidRequest(f"Price book {current} is in force. Roll back or update first.")
    queries, findings, calls = BillQueries(database), Findings(engine, dry_run=dry_run, actor=actor), 0
    open_holds = await queries.open_under_book(number)
    async for page in queries.under_book(number):
        await findings.run([RepriceCall(account=call.account, charge_id=call.id, price_book=number) for call in page])
        calls += len(page)
    return Repricing(
        price_book=number,
        to=current,
        dry_run=dry_run,
        sums=findings.sums(),
        findings=findings.largest(),
        calls=calls,
        open_holds=open_holds,
    )
