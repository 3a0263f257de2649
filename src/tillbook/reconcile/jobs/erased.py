"""Giving pseudonyms to the findings about erased calls that name no charge, only the ids of a provider's report.

Such a finding may turn out to be an erased call's at any time: when it is found, erased, booked, or billed otherwise.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple, Self

from tillbook.core.calls.erased_ids import key_in_use
from tillbook.core.calls.records.response_ids import has_any_response_id
from tillbook.db.columns import to_json
from tillbook.db.database import Database
from tillbook.db.parameters import places
from tillbook.engine import PAGE
from tillbook.erasure.records import Pseudonyms, is_pseudonym
from tillbook.reconcile.queries.calls import IS_ERASED
from tillbook.reconcile.records import DIFFERENCES, Difference

_KINDS = ("unseen", "ambiguous")
_FAILED_CALLS = f"""select id, request_id, provider_request_id from holds as t
    where state in ('released', 'expired') and admits_until is null and {IS_ERASED}"""


class Named(NamedTuple):
    """What a report says about whose a call is."""

    about: str
    request_id: str | None = None
    account: str | None = None


class ErasedCalls:
    def __init__(self, database: Database, key: str, accounts: Collection[str], failed: Collection[str]) -> None:
        self._database, self._accounts, self._failed = database, accounts, failed
        self.pseudonym = Pseudonyms(key, "").of_id

    @classmethod
    async def of(cls, database: Database) -> Self | None:
        """Return `None` if nothing has ever been erased. No index has the ids of holds, so those are read now."""
        if not (key := await key_in_use(database)):
            return None
        accounts = {id for (id,) in await database.rows("select account from erasures where subject = ''")}
        pseudonym = Pseudonyms(key, "").of_id
        failed = {pseudonym(id) for ids in await database.rows(_FAILED_CALLS) for id in ids if id}
        return cls(database, key, accounts, failed)

    async def among(self, calls: Collection[Named]) -> set[Named]:
        forms = {call: {self.pseudonym(id) for id in (call.about, call.request_id) if id} for call in calls}
        names = list(set[str]().union(*forms.values()))
        known = {name for name in names if name in self._failed}
        for start in range(0, len(names), PAGE):
            some = names[start : start + PAGE]
            is_named, given = has_any_response_id(some)
            sql = f"""select provider_request_id from charges where {is_named}
                union select request_id from charges where request_id in ({places(len(some))})
                union select about from differences where about in ({places(len(some))})"""
            known.update(name for (name,) in await self._database.rows(sql, *given))
        return {call for call in calls if call.account in self._accounts or forms[call] & known}

    async def rename_differences(self) -> None:
        clause, after = f"where id > $1 and kind in {_KINDS} order by id limit {PAGE}", ""
        while page := await self._database.select(DIFFERENCES, clause, after):
            named = {one.id: _named(one) for one in page if _is_an_id(one.about)}
            erased = await self.among(named.values())
            for one in page:
                if named.get(one.id) in erased:
                    proposal = one.proposal and to_json(self._renamed(one.proposal))
                    sql = "update differences set about = $2, proposal = $3 where id = $1"
                    await self._database.execute(sql, one.id, self.pseudonym(one.about), proposal)
            after = page[-1].id

    async def rename_runs(self) -> None:
        """A run's findings lack the request ids, so the differences must be renamed first."""
        sql = """select id, cast(result as text) from runs
            where id > $1 and kind = 'reconciliation' and result is not null order by id limit 1"""
        after = ""
        while rows := await self._database.rows(sql, after):
            if await self._rename_run(*rows[0]):
                after = rows[0][0]

    async def _rename_run(self, id: str, stored: str) -> bool:
        """Return false if another process has changed the run meanwhile."""
        result = json.loads(stored)
        findings = [one for one in result.get("findings", ()) if one["kind"] in _KINDS and _is_an_id(one["about"])]
        named = [Named(one["about"], account=one.get("account")) for one in findings]
        if not (erased := await self.among(named)):
            return True
        for one, name in zip(findings, named, strict=True):
            if name in erased:
                one["about"] = self.pseudonym(name.about)
        sql = "update runs set result = $3 where id = $1 and cast(result as text) = $2"
        return bool(await self._database.execute(sql, id, stored, to_json(result)))

    def _renamed(self, record: dict[str, Any]) -> dict[str, Any]:
        used = record["used"] | {"provider_request_id": self.pseudonym(record["used"]["provider_request_id"])}
        request_id = record.get("request_id")
        return record | {"used": used, "request_id": request_id and self.pseudonym(request_id)}


async def rename_erased(database: Database) -> None:
    if erased := await ErasedCalls.of(database):
        await erased.rename_differences()
        await erased.rename_runs()


def _named(one: Difference) -> Named:
    return Named(one.about, (one.proposal or {}).get("request_id"), one.account)


def _is_an_id(about: str) -> bool:
    return not (is_pseudonym(about) or about.startswith("chg_"))
