"""Random commands, in batches of random size, must get the answers that a simple model gives one at a time."""

import asyncio
import os
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.engine.commits import writer_of
from tests.model.budgets import Budget
from tests.model.commands import AMOUNT, BUDGET, COMMAND, ON_THE_NEWEST_HOLD, RECENT, RESERVE, SPANS, USED
from tests.model.reference import Account, Refused
from tests.model.wallet import NEVER
from tests.support import IS_SOAK, Clock
from tillbook import AsyncLedger, TillbookError

RUNS = int(os.environ.get("TILLBOOK_MODEL_RUNS", 40 if IS_SOAK else 6))
CREDIT_LIMITS = {"prepaid": 0, "limited": 15, "unlimited": "unlimited"}
TIMEZONES = {"prepaid": "UTC", "limited": "America/New_York", "unlimited": "Asia/Kolkata"}
ACCOUNT = st.sampled_from(list(CREDIT_LIMITS))
KEPT_FOR = timedelta(days=30)
NEEDS_REASON = {"grant", "adjust", "refund", "correct"}


class LedgerAgainstModel(RuleBasedStateMachine):
    def __init__(self, new_url):
        super().__init__()
        self.new_url = new_url
        self.runner = asyncio.Runner()
        self.clock = Clock(datetime(2026, 12, 31, 12, tzinfo=UTC))
        self.ledger = None
        self.ids = {}
        self.budgets = {}
        self.sent = {name: [] for name in CREDIT_LIMITS}

    @initialize(overrun=st.sampled_from(["bill", "bill", "absorb"]), busiest=ACCOUNT)
    def open(self, overrun, busiest):
        self.busiest, payments = busiest, {}
        self.accounts = {
            name: Account(limit, overrun == "absorb", payments, self.budgets, self.clock.now)
            for name, limit in CREDIT_LIMITS.items()
        }
        config = {"pricing": {"overrun": overrun}}
        self.ledger = AsyncLedger(self.new_url(), clock=self.clock, config=config, background=False)
        self.runner.run(self.ledger.__aenter__())
        for name, limit in CREDIT_LIMITS.items():
            self.runner.run(self.ledger.create_account(name, credit_limit=limit))

    @rule(
        batches=st.lists(
            st.lists(st.tuples(st.sampled_from([None] * 9 + list(CREDIT_LIMITS)), COMMAND), min_size=1, max_size=8),
            min_size=1,
            max_size=3,
        ),
        wait=st.sampled_from([None, None, None, *SPANS, SPANS[0], "month end", timedelta(days=35), timedelta(days=70)]),
        run_due=st.booleans(),
    )
    def send_then_wait(self, batches, wait, run_due):
        for batch in batches:
            self.runner.run(self._send_in_order([(name or self.busiest, *command) for name, command in batch]))
        if wait == "month end":
            allowance = self.accounts[self.busiest].wallet.allowance
            wait = allowance and max(timedelta(0), allowance.renews_at - SPANS[0] - self.clock.now)
        if wait:
            # Nothing is read here: a read would book what is due, and leave none of it to the next batch.
            self.clock.now += wait
            for account in self.accounts.values():
                account.pass_time(self.clock.now)
        if run_due:
            self.runner.run(self._run_due())

    @rule(granted=AMOUNT, held=AMOUNT, used=USED, after=st.lists(COMMAND, max_size=4), refund=st.booleans())
    def outlive_a_grant(self, granted, held, used, after, refund):
        """Chance alone seldom lets a grant expire under an open hold."""
        before = [
            (
                "grant",
                {
                    "amount": granted + len(self.accounts[self.busiest].wallet.debt),
                    "kind": "promotional",
                    "expires_in": SPANS[0],
                },
            ),
            ("reserve", {"amount": held, "ttl": int(SPANS[1].total_seconds())}),
            ("record", {"amount": used}),
        ]
        if refund:
            after = [("refund", {"call": 0, "amount": None}), *after]
        for batch, wait in (before, SPANS[0]), (after, None):
            self.send_then_wait([[(None, command) for command in batch]], wait, run_due=True)

    @rule(
        budget=BUDGET,
        holds=st.lists(RESERVE, min_size=1, max_size=3),
        turns=st.lists(st.tuples(ON_THE_NEWEST_HOLD, st.sampled_from([None, None, SPANS[2]])), min_size=2, max_size=4),
    )
    def work_on_a_hold_under_a_budget(self, budget, holds, turns):
        """Chance alone seldom nears a budget's limit, or touches a hold while its settle is stored."""
        credit = [("resume", {}), ("grant", {"amount": 12, "kind": "purchased"})]
        self.send_then_wait([[(None, command) for command in (*credit, budget, *holds)]], None, run_due=False)
        for command, wait in turns:
            self.send_then_wait([[(None, command)]], wait, run_due=False)

    @rule(recent=RECENT, book=st.booleans())
    def resolve_review(self, recent, book):
        self.runner.run(self._resolve_review(self.accounts[self.busiest], recent, book))

    def teardown(self):
        with self.runner:
            if self.ledger:
                self.runner.run(self._finish())

    async def _run_due(self):
        waiting = [row async for row in self.ledger.outbox() if row.charge]
        calls = {id.partition("_")[2]: call for call, id in self.ids.items() if call.is_stored}
        for row in sorted(waiting, key=lambda row: row.id):
            self.accounts[row.account].run("book_stored", call=calls.pop(row.charge.id.partition("_")[2]))
        assert not calls
        await self.ledger.run_due()

    async def _send_in_order(self, commands):
        """Some commands travel apart from the queue, and keep their place only if the others are answered first."""
        together = []
        for name, operation, drawn in commands:
            if operation.endswith("_budget") or drawn.get("defer"):
                await self._send(together)
                together = []
                await self._send_apart(name, operation, drawn)
            else:
                # Each of Citus's workers has a queue of its own.
                if together and writer_of(self.ledger, name) is not writer_of(self.ledger, together[-1][0]):
                    await self._send(together)
                    together = []
                together.append((name, operation, drawn))
        await self._send(together)

    async def _send_apart(self, name, operation, drawn):
        if operation == "set_budget":
            await self._set_budget(name, **drawn)
        elif operation == "settle":
            await self.ledger.balance(name)  # Storing a settle expires nothing, so what is due is booked first.
            await self._send([(name, operation, drawn)])
        elif id := pick(list(self.budgets), drawn["recent"]):
            del self.budgets[(await self.ledger.delete_budget(id)).id]

    async def _set_budget(self, name, slot, is_service_wide, room, **terms):
        id, terms["timezone"] = f"{'service' if is_service_wide else name}-{slot}", TIMEZONES[name]
        budget = Budget(list(self.accounts.values()) if is_service_wide else [self.accounts[name]], 0, **terms)
        before = self.budgets.get(id)
        budget.first_window = before.first_window if budget == before else budget.window_of(self.clock.now)
        budget.limit = terms["limit"] = sum(budget.use(self.clock.now, "ann")) + room
        self.budgets[id] = budget
        answer = await self.ledger.set_budget(id, account=None if is_service_wide else name, **terms)
        assert (answer.spent, answer.held) == budget.use(self.clock.now)

    async def _send(self, commands):
        if commands and any(id.startswith("service") for id in self.budgets):
            await self.ledger.budgets()  # A batch expires only the holds of its own accounts.
        batch, expected = [], []
        for name, operation, drawn in commands:
            if not (command := self._concrete(name, operation, drawn)):
                continue
            operation, arguments = command
            self.sent[name].append((operation, {key: value for key, value in arguments.items() if key != "defer"}))
            expected.append((name, command, self._expect(name, operation, arguments)))
            batch.append(self._request(name, operation, arguments))
            names_a_charge = self.ids.get(arguments.get("call"), "").startswith("chg_")
            if names_a_charge or arguments.get("payment_id") or operation == "set_allowance":
                break  # It reads its account, its payment or the time zone first, so a later command would overtake it.
        for answer, expectation in zip(await asyncio.gather(*batch, return_exceptions=True), expected, strict=True):
            self._compare_answer(answer, *expectation)
        for name in {name for name, _, _ in expected}:
            await self._compare_credit(name)

    def _concrete(self, name, operation, drawn):
        """Turn what was drawn into a command, if the account has anything for it to act on."""
        arguments = dict(drawn)
        if operation == "repeat":
            keyed = [command for command in self.sent[name] if self._can_repeat(command[1])]
            return pick(keyed, arguments["recent"])
        if operation == "set_allowance":
            arguments["timezone"] = TIMEZONES[name]
        if "expires_in" in arguments:
            arguments["expires_at"] = self.clock.now + arguments.pop("expires_in")
        calls = [call for call in self.accounts[name].calls if call in self.ids]
        if "hold" in arguments:
            holds = [call for call in calls if call.state and not self._may_be_purged(call)]
            arguments["call"] = pick(holds, arguments.pop("hold"))
        elif "call" in arguments:
            kept = [call for call in calls if call.billed is not None or not self._may_be_purged(call)]
            arguments["call"] = pick(kept, arguments["call"])
        return (operation, arguments) if arguments.get("call", True) else None

    def _can_repeat(self, arguments):
        if "call" in arguments:
            return not self._may_be_purged(arguments["call"])
        return arguments.get("idempotency_key") and arguments.get("expires_at", NEVER) > self.clock.now

    def _may_be_purged(self, call):
        return call.closed_at is not None and call.closed_at + KEPT_FOR <= self.clock.now

    def _expect(self, name, operation, arguments):
        try:
            return self.accounts[name].run(operation, **arguments)
        except Refused as refusal:
            return refusal.args[0]

    def _request(self, name, operation, arguments):
        arguments = arguments | ({"reason": "why", "actor": "who"} if operation in NEEDS_REASON else {})
        target = self.ids[arguments.pop("call")] if "call" in arguments else name
        return getattr(self.ledger, operation)(target, **arguments)

    def _compare_answer(self, answer, name, command, expected):
        if isinstance(answer, TillbookError):
            assert answer.code == expected, (name, command, answer)
            return
        if isinstance(answer, BaseException):
            raise answer
        assert isinstance(expected, dict), (name, command, expected, answer)
        fields = dict(expected)
        if call := fields.pop("call", None):
            assert self.ids.setdefault(call, answer.id).partition("_")[2] == answer.id.partition("_")[2]
        assert {field: getattr(answer, field) for field in fields} == fields, (name, command)

    async def _compare_credit(self, name):
        account, balance = self.accounts[name], await self.ledger.balance(name)
        assert (balance.balance, balance.held, balance.available, balance.debt) == (
            account.wallet.balance,
            account.held,
            account.available,
            len(account.wallet.debt),
        )
        assert credit(await self.ledger.grants(name)) == credit(account.wallet.spendable())
        for id, budget in self.budgets.items():
            if account in budget.accounts:
                stored = await self.ledger.get_budget(id)
                assert (stored.spent, stored.held) == budget.use(self.clock.now), id

    async def _open_reviews(self, account):
        """Pairs of the model's open items and the ledger's. An incident's item belongs to no one account."""
        stored = [
            (content_of(review), review)
            async for review in self.ledger.reviews()
            if self.accounts[review.account] is account and review.kind != "expired_calls"
        ]
        modelled = {
            (review.kind, self.ids[review.call].replace("hold_", "chg_"), review.unbooked): review
            for review in account.reviews
            if not review.resolved
        }
        assert Counter(content for content, _ in stored) == Counter(list(modelled))
        return [(review, dict(stored)[content]) for content, review in modelled.items()]

    async def _resolve_review(self, account, recent, book):
        if pair := pick(await self._open_reviews(account), recent):
            modelled, stored = pair
            expected = self._expect(stored.account, "resolve_review", {"review": modelled, "book": book})
            [answer] = await asyncio.gather(self.ledger.resolve_review(stored.id, book=book), return_exceptions=True)
            self._compare_answer(answer, stored.account, modelled, expected)
            await self._compare_credit(stored.account)

    async def _finish(self):
        async with self.ledger:
            if sys.exception():
                return
            assert (await self.ledger.audit()).problems == []
            await self._run_due()
            for name, account in self.accounts.items():
                await self._compare_credit(name)
                await self._open_reviews(account)
                for call in account.calls:
                    if call.billed is not None:
                        self._compare_answer(await self.ledger.get_charge(self.ids[call]), name, call, call.as_charge())
            assert (await self.ledger.audit()).problems == []


def pick(candidates, recent):
    return candidates[-1 - recent % len(candidates)] if candidates else None


def content_of(review):
    kept = review.unbooked
    return review.kind, review.charge_id, kept and (kept.cost if kept.byok else kept.amount + kept.absorbed)


def credit(grants):
    """What remains in each grant. A month's allowance and what rolled into it are alike, so they count as one."""
    months = Counter()
    for grant in grants:
        if grant.from_allowance:
            months[grant.expires_at] += grant.remaining
    others = [(g.kind, g.expires_at or NEVER, g.draw_order, g.remaining) for g in grants if not g.from_allowance]
    return months, others


def test_the_ledger_agrees_with_the_model(place, new_url, request):
    if place == "postgres":
        new_url = request.getfixturevalue("reused_schema").emptied
    # Shrinking a failure takes minutes, so it is left to runs that set TILLBOOK_MODEL_SHRINK.
    phases = [Phase.generate, Phase.shrink] if os.environ.get("TILLBOOK_MODEL_SHRINK") else [Phase.generate]
    run_state_machine_as_test(
        lambda: LedgerAgainstModel(new_url), settings=settings(max_examples=RUNS, stateful_step_count=30, phases=phases)
    )
