"""Matching a report's calls with ours."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from itertools import islice

from msgspec.structs import replace

from tillbook.core.calls.erased_ids import stored_forms
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.records.calls import charge_id_of, hold_id_of
from tillbook.db.database import Progress
from tillbook.db.records import UNNAMED
from tillbook.erasure.records import pseudonym
from tillbook.errors import TillbookError, UnknownModel
from tillbook.pricing.book import PriceBook
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used, model_of, price
from tillbook.pricing.reported_costs import REPORTED_COSTS
from tillbook.pricing.usage import Usage
from tillbook.reconcile.jobs.erased import ErasedCalls, Named
from tillbook.reconcile.jobs.findings import Findings
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reconcile.provider_reports.names import ModelNames
from tillbook.reconcile.provider_reports.reported import ReportedCall
from tillbook.reconcile.provider_reports.staging import PAGE, Staged, Staging
from tillbook.reconcile.queries.calls import LONGEST_BATCH, Billed, BillQueries, Placed
from tillbook.reconcile.records import ROUNDING, Side

_STANDARD_TIERS = (None, "default", "standard", "auto")
_DAYS_OF_A_BATCH = [timedelta(days=days) for days in range(LONGEST_BATCH.days + 1)]


class Matcher:
    def __init__(
        self,
        queries: BillQueries,
        staging: Staging,
        findings: Findings,
        prices: PriceBook,
        provider: str,
        made_at: Sequence[datetime],
        erased: ErasedCalls | None,
    ) -> None:
        """`made_at` has the time of each file."""
        self._queries, self._staging, self._findings = queries, staging, findings
        self._prices, self._provider, self._made_at = prices, provider, made_at
        self._names = ModelNames(prices.models, provider)
        self._questions: dict[str, tuple[str, ...]] = {}
        self._key: str | None = None
        self._erased = erased
        self.matched = 0

    async def match(self, progress: Progress, *, will_find_absent: bool) -> None:
        """Match each reported call by the provider's id and, failing that, by the caller's."""
        self._notes_matches = will_find_absent
        self._questions, self._key = await self._queries.questions(), await self._queries.pseudonym_key()
        self._open_batches = await self._queries.open_batches()
        total, done = self._staging.count(), 0
        async for page, billed in self._with_charges(self._staging.pages()):
            await self._match_by_id(page, billed)
            progress((done := done + len(page)) / total)
        if self.matched < total:
            await self._stage_crashed_calls()
            unmatched = self._staging.unmatched()
            while some := dict(islice(unmatched, PAGE)):
                await self._match_by_request(some)

    async def find_absent(self, days: Collection[date], progress: Progress) -> None:
        """Find our calls that a complete report lacks on these days. A retry that was never served is an orphan."""
        since, until = (datetime.combine(day, time(), UTC) for day in (min(days), max(days) + timedelta(days=1)))
        if self._key:
            self._staging.note_aliases(partial(pseudonym, self._key))
        seen = 0
        async for page in self._queries.placed(since, until):
            ours = [call for call in page if provider_of(call.model) == self._provider]
            matched, orphans = self._staging.matched_among([call.id for call in ours]), []
            for call in ours:
                is_absent = call.id not in matched and not self._staging.has(call.provider_request_id or "")
                if is_absent and call.service_tier == "batch":  # Its request id is the whole batch's.
                    if all(call.occurred_at.date() + later in days for later in _DAYS_OF_A_BATCH):
                        self._report_absent(call)
                elif is_absent and call.occurred_at.date() in days:
                    if call.request_id and self._staging.was_served(call.account, call.request_id):
                        orphans.append(self._orphan(call.id, call.account, max(self._made_at)))
                    else:
                        self._report_absent(call)
            await self._findings.run(orphans)
            progress(min(1, (seen := seen + len(ours)) / (self.matched + 1)))

    async def _with_charges(self, pages: Iterable[list[Staged]]) -> AsyncIterator[tuple[list[Staged], list[Billed]]]:
        """Yield each page with its charges. The database finds them while the page before is compared."""

        async def look_up(page: list[Staged]) -> tuple[list[Staged], list[Billed]]:
            return page, await self._queries.billed_as([row.call.provider_request_id for row in page])

        ahead = None
        for page in pages:
            due, ahead = ahead, asyncio.create_task(look_up(page))
            if due:
                yield await due
        if ahead:
            yield await ahead

    async def _match_by_id(self, page: list[Staged], billed: list[Billed]) -> None:
        found = defaultdict(list)
        for call in self._ours(billed):
            found[call.provider_request_id].append(call)
        corrections, matched, agreed, unmatched = [], [], [], []
        for row in page:
            calls = found.get(id := row.call.provider_request_id, [])
            if row.is_ambiguous:
                await self._report_ambiguous(id, f"Line {row.call.line} and another differ on this id.")
            elif not calls:
                unmatched.append(row.call)
            elif len(calls) > 1 and not _are_retries(calls):
                await self._report_ambiguous(id, f"{len(calls)} different requests have this id.")
            else:
                served, *orphans = sorted(calls, key=_likeliest) if len(calls) > 1 else calls
                matched.append((served.id, served.account, served.request_id))
                if self._differs(served, row.call) or self._was_disputed(served, row):
                    corrections.append(self._correction(served.id, served.account, row, served))
                else:
                    agreed.append((served.id, row.file))
                as_of = self._made_at[row.file]
                corrections += [self._orphan(c.id, c.account, as_of) for c in orphans if c.amount or c.cost]
        self._staging.set_aside(unmatched)
        self._staging.note_agreed(agreed)
        await self._finish(matched, corrections)

    async def _stage_crashed_calls(self) -> None:
        async for page in self._queries.crashed():
            self._staging.add_expired(
                (name, hold.charge_id, hold.account)
                for hold in page
                if not hold.models or {"", self._provider}.intersection(map(provider_of, hold.models))
                for name in ([hold.provider_request_id] if hold.provider_request_id else [hold.request_id, hold.id])
                if name
            )

    async def _match_by_request(self, rows: dict[str, list[Staged]]) -> None:
        """Give each of a request's reported calls one of its attempts, starting with those that were billed."""
        billed = defaultdict(list)
        for call in self._ours(await self._queries.billed_without_id("request_id", list(rows))):
            billed[call.request_id].append(call)
        by_hold = [charge_id_of(name) for name in rows if name.startswith("hold_")]
        for call in self._ours(await self._queries.billed_without_id("id", by_hold)):
            billed[hold_id_of(call.id)].append(call)
        # Another run may have billed a row by now, which must not take a second attempt as well.
        taken: dict[str | None, Billed] = {}
        ids = (row.call.provider_request_id for reported in rows.values() for row in reported)
        while some := list(islice(ids, PAGE)):
            taken |= {call.provider_request_id: call for call in self._ours(await self._queries.billed_as(some))}

        corrections, matched, unseen = [], [], []
        for name, reported in rows.items():
            charges = {call.id: call for call in sorted(billed[name], key=_likeliest)}
            # A fee under the same request id, or an attempt that was withdrawn, must not stand in for a crash.
            likely = {call.id: call.account for call in charges.values() if call.model and (call.amount or call.cost)}
            attempts = likely | self._expired(name) | {c.id: c.account for c in charges.values()}
            if len(set(attempts.values())) > 1:
                await self._report_ambiguous(name, "Several accounts have calls with this request id.")
                continue
            for row in sorted(reported, key=lambda row: all(self._differs(c, row.call) for c in charges.values())):
                id = row.call.provider_request_id
                known = self._expired(id) if id != name else {}
                if id in taken:
                    known = {taken[id].id: taken[id].account}
                fitting = {c.id: c.account for c in charges.values() if not self._differs(c, row.call)}
                if not (candidates := known or fitting or attempts):
                    unseen.append(row)
                    continue
                charge_id, account = next(iter(candidates.items()))
                attempts.pop(charge_id, None)
                charge = charges.pop(charge_id, None)
                matched.append((charge_id, account, name))
                if not charge or charge_id not in fitting or self._was_disputed(charge, row):
                    corrections.append(self._correction(charge_id, account, row, charge))
                else:
                    self._staging.note_agreed([(charge_id, row.file)])
        for row in await self._without_erased_ids(unseen):
            self._report_unseen(row)
        await self._finish(matched, corrections)

    async def _without_erased_ids(self, rows: list[Staged]) -> list[Staged]:
        if not self._erased:
            return rows
        named = [Named(row.call.provider_request_id, row.call.request_id, row.call.account) for row in rows]
        erased, hidden = await self._erased.among(named), self._erased.pseudonym
        for number, name in enumerate(named):
            if name in erased:
                ids = {
                    "provider_request_id": hidden(name.about),
                    "request_id": name.request_id and hidden(name.request_id),
                }
                rows[number] = rows[number]._replace(call=replace(rows[number].call, **ids))
        return rows

    def _expired(self, name: str) -> dict[str, str]:
        return dict(call for form in stored_forms(self._key, [name]) for call in self._staging.expired(form))

    async def _finish(self, matched: Sequence[tuple[str, str, str | None]], corrections: list[ReconcileCall]) -> None:
        self.matched += len(matched)
        if self._notes_matches:
            self._staging.note_matched(matched)
        if self._key and corrections:  # A difference keeps its correction, which must not bring an erased id back.
            erased = await self._queries.erased_among([each.charge_id for each in corrections])
            for each in corrections:
                if each.charge_id in erased and each.provider_request_id:
                    each.provider_request_id = pseudonym(self._key, each.provider_request_id)
        await self._findings.run(corrections)

    async def _report_ambiguous(self, id: str, note: str) -> None:
        if self._erased and await self._erased.among([Named(id)]):
            id = self._erased.pseudonym(id)
        self._findings.report("ambiguous", id, note=note)

    def _ours(self, calls: list[Billed]) -> list[Billed]:
        return [call for call in calls if provider_of(call.model) in ("", self._provider)]

    def _was_disputed(self, call: Billed, row: Staged) -> bool:
        """Return whether an earlier report disputed the call. This report overrules it, even by agreeing with us."""
        return call.id in self._questions or bool(call.reconciled_at and call.reconciled_at < self._made_at[row.file])

    def _differs(self, call: Billed, reported: ReportedCall) -> bool:
        """Return whether the call may differ from the report. This only spares the engine the calls that agree."""
        if call.estimated or (reported.cost is not None and abs(reported.cost - call.cost) > ROUNDING):
            return True
        for unit, count in reported.counts.items():
            if getattr(call.usage, unit, 0) != count:
                return True
        if reported.cost is not None:
            return False
        tier = reported.service_tier
        if tier and tier != call.service_tier and not {tier, call.service_tier}.issubset(_STANDARD_TIERS):
            return True
        if reported.model is None or reported.model == call.served_model:
            return False
        candidates = self._names.candidates(reported.model)
        return bool(candidates) and call.model not in candidates

    def _model(self, reported: ReportedCall, billed: Billed | None = None) -> str | None:
        """Return the row's model in the price book's spelling. If it may mean several, the billed one stands."""
        if reported.model is None:
            return None
        spelling = self._names.candidates(reported.model).get(billed.model or "") if billed else None
        return spelling or self._names.spelling(reported.model)

    def _correction(self, charge_id: str, account: str, row: Staged, billed: Billed | None) -> ReconcileCall:
        return ReconcileCall(
            account=account,
            charge_id=charge_id,
            provider=self._provider,
            as_of=self._made_at[row.file],
            provider_request_id=row.call.provider_request_id,
            model=self._model(row.call, billed),
            service_tier=row.call.service_tier,
            counts=row.call.counts,
            cost=row.call.cost,
            cost_may_be_a_fee=row.call.cost_may_be_a_fee,
            questions=self._questions.get(charge_id, ()),
        )

    def _orphan(self, id: str, account: str, as_of: datetime) -> ReconcileCall:
        questions = self._questions.get(id, ())
        return ReconcileCall(
            account=account, charge_id=id, provider=self._provider, as_of=as_of, is_orphan=True, questions=questions
        )

    def _report_absent(self, call: Placed) -> None:
        ours = Side(model=call.model, cost=call.cost, amount=call.amount - call.refunded)
        note = f"The provider's id is {call.provider_request_id or 'unknown'}."
        reversal = self._orphan(call.id, call.account, max(self._made_at))
        self._findings.report("absent", call.id, reversal, account=call.account, cost=-call.cost, note=note, ours=ours)

    def _report_unseen(self, row: Staged) -> None:
        call, made_at = row.call, self._made_at[row.file]
        cost, record, at = call.cost, None, min(call.at or made_at, made_at)
        note = f"Line {call.line}{f', {call.model}' if call.model else ''}."
        with suppress(TillbookError):
            used = self._used(call)
            listed = price(self._prices, 0, used, at, (), call.service_tier)
            cost = listed.cost if cost is None else cost
            payer = call.account or UNNAMED  # A person names the account when they book it.
            record = RecordUsage(account=payer, used=used, at=at, first_sent_at=made_at, request_id=call.request_id)
            if self._open_batches.get(listed.model, date.max) <= at.date():
                record, note = None, f"{note} An open batch may yet bill it. Reconcile again once that has ended."
        theirs = Side(model=call.model, counts=call.counts, cost=cost)
        details = {"account": call.account, "cost": cost or 0, "note": note, "theirs": theirs}
        self._findings.report("unseen", call.provider_request_id, record, **details)

    def _used(self, call: ReportedCall) -> Used:
        """Return what an unseen call is billed by: its usage or, if that has no rates, its cost."""
        used = Used(
            provider=self._provider,
            served_model=self._model(call),
            service_tier=call.service_tier,
            provider_request_id=call.provider_request_id,
        )
        if call.counts:
            with suppress(UnknownModel):
                reported_cost = call.cost if self._provider in REPORTED_COSTS else None
                counted = replace(used, usage=Usage.reported(call.counts), reported_cost=reported_cost)
                model_of(self._prices, counted)
                return counted
        if call.cost is None:
            raise UnknownModel("The row has neither a cost nor usage with a price.")
        return replace(used, cost=call.cost)


def _are_retries(calls: list[Billed]) -> bool:
    if any(call.service_tier == "batch" for call in calls):  # A batch's calls share its request id.
        return False
    return calls[0].request_id is not None and len({(call.account, call.request_id) for call in calls}) == 1


def _likeliest(call: Billed) -> tuple[bool, int, bool, bool, str]:
    """Rank first the attempt that was most likely served. A refunded attempt is likely to be the duplicate."""
    return not (call.amount or call.cost), call.refunded, not call.reconciled_at, call.estimated, call.id
