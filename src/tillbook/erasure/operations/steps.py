"""The steps of an erasure that need the account's lock. Each ends its batch, so every later command sees it whole."""

from collections.abc import Iterator

from msgspec.structs import replace

from tillbook.core.batches.disguises import budgets_naming, labels_to_keep
from tillbook.core.budgets.rules.tallies import count_charge
from tillbook.core.calls.records.calls import CHARGES, Charge
from tillbook.db.parameters import places
from tillbook.engine import Calls, Command, LoadedAccount, Needs, Spec
from tillbook.erasure.records import ERASURES, WHOLE_ACCOUNT, Erasing, Erasure, Pseudonyms
from tillbook.erasure.rules import limits, waiting
from tillbook.errors import InvalidRequest

_OBJECTS = "account = $1 and kind is not null"
_DROP_PARTS = f"delete from stored_objects where {_OBJECTS} and kind in ('item', 'upload')"
_DELETE_AT_PROVIDERS = f"update stored_objects set due_at = $2 where {_OBJECTS}"


class BeginErasure(Command[Erasure], kw_only=True, tag="begin_erasure"):
    user: str | None
    reason: str
    key: str
    own_runs: tuple[str, ...] = ()
    """The runs that have a budget, and no calls but the user's."""
    key_ids: tuple[str, ...] = ()
    unpaid_earnings: int = 0
    dry_run: bool = False

    spec = Spec(ends_batch=True)

    def needs(self, account: LoadedAccount) -> Needs:
        yield ERASURES.by_key(account.id, self._names(account).subject)
        yield from waiting.needs(account, self.user)

    def further_needs(self, account: LoadedAccount) -> Needs:
        return limits.needs(account, self.user, self.own_runs)

    def apply(self, account: LoadedAccount) -> Erasure:
        """Take away what gives access, and rename the limits. An erasure that has ended begins again."""
        state, now, names = account.state, account.context.now, self._names(account)
        earlier = account[ERASURES].get(names.subject)
        if not earlier and (obstacles := list(waiting.obstacles(account, self.user, self.unpaid_earnings))):
            raise InvalidRequest(f"Nothing was erased. The erasure waits for {'; and for '.join(obstacles)}.")
        erasure = Erasure(**names._asdict(), reason=self.reason, actor=self.actor, begun_at=now, worked_at=now)
        erasure = replace(earlier, replayed=True) if earlier else erasure
        if self.dry_run or (earlier and not earlier.ended_at):
            return erasure

        erasing = state.erasing or Erasing(names.key)
        erased_at = erasing.erased_at or (None if self.user else now)
        state.erasing = replace(erasing, erased_at=erased_at, under_way=erasing.under_way + 1)
        statements = account.context.statements
        if not earlier:
            statements += limits.rename_budgets(account, names, self.own_runs, self.key_ids)
            statements += limits.rename_rate_limits(account, names, self.user, self.key_ids)
        if self.user:
            users = account.id, self.user, names.subject
            statements.append(('delete from keys where account = $1 and "user" in ($2, $3)', users))
        else:
            statements += [(f"delete from {table} where account = $1", (account.id,)) for table in ("keys", "sign_ins")]
            statements += [(_DROP_PARTS, (account.id,)), (_DELETE_AT_PROVIDERS, (account.id, now))]
        key_ids = (*erasure.key_ids, *self.key_ids)
        return account.put(replace(erasure, key_ids=key_ids, stage="", cursor=(), worked_at=now, ended_at=None))

    def _names(self, account: LoadedAccount) -> Pseudonyms:
        names = Pseudonyms(account.state.erasing.key if account.state.erasing else self.key, account.id)
        return names._replace(subject=names.of_user(self.user) if self.user else WHOLE_ACCOUNT)


class RenameCalls(Command[None], kw_only=True, tag="rename_calls"):
    """Give charges their pseudonyms. Their share of each budget moves with them, so the audit passes at every step."""

    subject: str
    charge_ids: tuple[str, ...]

    spec = Spec(ends_batch=True, moves_money=False)

    def needs(self, account: LoadedAccount) -> Needs:
        return [CHARGES.by_key(account.id, id) for id in self.charge_ids]

    def further_needs(self, account: LoadedAccount) -> Needs:
        for charge in account.loaded(CHARGES):
            yield from budgets_naming(account, charge)

    def calls(self, account: LoadedAccount) -> Calls:
        return [(new, new.counted_at) for _, new in self._renamed(account)]

    def apply(self, account: LoadedAccount) -> None:
        for old, new in self._renamed(account):
            count_charge(account, old, -1)
            count_charge(account, account.put(new), +1)
        account.budgets_to_check.clear()  # Nothing more has been spent.

    def _renamed(self, account: LoadedAccount) -> Iterator[tuple[Charge, Charge]]:
        if erasing := account.state.erasing:
            names = Pseudonyms(erasing.key, account.id, self.subject)
            for charge in filter(None, map(account[CHARGES].get, self.charge_ids)):
                yield charge, replace(charge, **names.changes_to(charge, labels_to_keep(account, charge)))


class DropEmptyTallies(Command[None], kw_only=True, tag="drop_empty_tallies"):
    """Delete the tallies that renamed calls have left. The lock keeps a call from adding to one meanwhile."""

    series: str
    period: int
    subjects: tuple[str, ...]

    spec = Spec(ends_batch=True, moves_money=False)

    def apply(self, account: LoadedAccount) -> None:
        of_window = "from tallies where account = $1 and series = $2 and period = $3"
        sql = f"""delete {of_window} and subject in (
            select subject {of_window} and subject in ({places(len(self.subjects), 4)})
            group by subject having sum(spent) = 0 and sum(held) = 0 and sum(leased) = 0)"""
        account.context.statements.append((sql, (account.id, self.series, self.period, *self.subjects)))


class EndErasure(Command[None], kw_only=True, tag="end_erasure"):
    """End an erasure. The budgets of its keys go only now, since they showed which events were the user's."""

    subject: str

    spec = Spec(ends_batch=True, moves_money=False)

    def needs(self, account: LoadedAccount) -> Needs:
        yield ERASURES.by_key(account.id, self.subject)

    def apply(self, account: LoadedAccount) -> None:
        erasure, erasing = account[ERASURES].get(self.subject), account.state.erasing
        if erasure and erasing and not erasure.ended_at:
            account.state.erasing = replace(erasing, under_way=erasing.under_way - 1)
            account.put(replace(erasure, stage="", cursor=(), ended_at=account.context.now))
            sql = """delete from budgets where account = $1 and key is not null
                and key not in (select id from keys where account = $1)"""
            account.context.statements.append((sql, (account.id,)))
