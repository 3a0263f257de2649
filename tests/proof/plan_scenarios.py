"""Subscriptions to explore: with money that is taken elsewhere, and with money that Stripe collects."""

from datetime import timedelta

from msgspec.structs import replace

from tests.in_memory.paying import disputed, refunded
from tests.in_memory.till import SMALL, Till
from tests.model.plan_comparison import PLANS, compare, setting
from tests.model.reference import Refused
from tests.model.subscriber import Subscriber
from tests.proof.explorer import Scenario, Step
from tests.proof.payment_scenarios import ACME, balance
from tests.proof.sandbox import at_once
from tests.support import NOON
from tillbook import TillbookError, usd
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.accounts.operations import CreateAccount
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.creators.operations.listings import SetListing
from tillbook.payments.operations.facts import Observe
from tillbook.plans.billing.operations import FollowRail
from tillbook.plans.operations.subscriptions import CancelSubscription, ChangePlan, Renew, ResumeSubscription
from tillbook.plans.queries import PlanQueries
from tillbook.plans.records.billing import Billed, PaidInvoice, RailSubscription, Reading
from tillbook.pricing.price import Used

DAY = 24 * 60
PERIOD = 31 * DAY
SPENT = usd(23)
INVOICES = {"first": (20, 38), "upgrade": (5, 1), "renewal": (30, 40)}
"""The price and the credit of each, in dollars."""


def subscribe(till):
    """Acme pays $20 for $38 of credit, of which $10 can roll over. Ann earns all that is paid for her model."""
    Till(till.database).set_prices()
    for plan in PLANS:
        till.do(setting(plan))
    for account in ("acme", "ann"):
        till.do(CreateAccount(account=account))
    till.do(SetListing(account="ann", id=SMALL, kind="model", hosted=True, share_bps=10_000))
    till.do(ChangePlan(**ACME, plan="pro", payment_id="first"))


class Changes(Scenario):
    """From the middle of a paid period. The record is the model of subscriptions, which takes the same steps."""

    events: str = ""
    history: tuple[str, ...] = ()
    """The events that have had an effect, from which the model is made again."""

    def set_up(self, till):
        subscribe(till)
        till.do(RecordUsage(**ACME, used=Used(amount=SPENT, model=SMALL)))
        self.minutes = PERIOD // 2

    def steps(self):
        for event in self.events.split():
            is_bounded = event.partition(":")[0] in ("day", "cancel", "resume", "choose")
            yield Step(Changes.happen, (event,), 1 if is_bounded else None)

    def happen(self, till, event):
        model = self._model()
        if event.startswith("day"):
            self.minutes = max(self.minutes, int(event.partition(":")[2]) * DAY)
            self.history += (event,)
            return
        command, modelled = self._meaning(event, model)
        answer, is_refused = till.send(command), False
        try:
            modelled()
        except Refused:
            is_refused = True
        assert isinstance(answer, TillbookError) == is_refused, f"the answer is wrong: {answer}"
        if not is_refused and event not in self.history:
            self.history += (event,)

    def check(self, till):
        """Nothing that it books is kept, so the next step also has what is due to catch up with."""
        with till.database.undone_afterwards():
            till.do(CatchUp(**ACME))
            compare(till.database, self._model())

    def check_end(self, till):
        assert "renew" not in self.events or "renew" in self.history or self._model().terms.plan == "free"

    def _model(self):
        model = Subscriber({plan.terms.plan: plan for plan in PLANS}, NOON)
        model.pass_time(NOON)
        model.change("pro", None, "first")
        model.spend(SPENT)
        model.pass_time(NOON + timedelta(minutes=PERIOD // 2))
        for position, event in enumerate(self.history):
            if event.startswith("day"):
                model.pass_time(max(model.now, NOON + timedelta(days=int(event.partition(":")[2]))))
            else:
                self._meaning(event, model, self.history[:position])[1]()
        return model

    def _meaning(self, event, model, earlier=None):
        """An event's command, and what it does to the model. One that has had its effect has none again."""
        earlier = self.history if earlier is None else earlier

        def reverse(fact, amount):
            def modelled():
                if fact.payment_id not in model.payments:
                    raise Refused("not_found")
                model.reverse(fact.payment_id, fact.id, amount)

            return Observe(**ACME, rail="stripe", fact=fact), modelled

        match event.split(":"):
            case ["renew"]:
                both = Renew(**ACME, payment_id="renewal"), lambda: model.renew("renewal")
            case ["buy", plan]:
                both = ChangePlan(**ACME, plan=plan, payment_id=plan), lambda: model.change(plan, None, plan)
            case ["choose", plan]:
                return ChangePlan(**ACME, plan=plan), lambda: model.change(plan, None, None)
            case ["cancel", when]:
                return CancelSubscription(**ACME, now=when == "now"), lambda: model.cancel(when == "now")
            case ["resume"]:
                return ResumeSubscription(**ACME), model.resume
            case ["refund", payment]:
                both = reverse(refunded(500, payment_id=payment), usd(5))
            case ["dispute", payment]:
                both = reverse(disputed("open", payment), 0 if f"won:{payment}" in earlier else usd(1000))
            case ["won", payment]:
                both = reverse(disputed("won", payment), 0)
            case _:
                raise ValueError(event)
        return (both[0], lambda: None) if event in earlier else both


class HoldOverTheTurn(Scenario):
    """A hold of $35 is placed an hour before the period ends. If it is settled, the call costs $32."""

    events: str = ""
    hold: str = ""
    told: frozenset[str] = frozenset()

    def set_up(self, till):
        subscribe(till)
        self.minutes = PERIOD - 60
        till.do(RecordUsage(**ACME, used=Used(amount=usd(1))))  # The free plan's credit is gone.
        self.hold = till.do(Reserve(**ACME, amount=usd(35), ttl=3 * 3600)).id

    def steps(self):
        return [Step(HoldOverTheTurn.happen, (event,)) for event in self.events.split()]

    def happen(self, till, event):
        is_closed = self.told & {"settle", "release"}
        match event:
            case "turn":
                self.minutes = PERIOD
            case "renew":
                till.do(Renew(**ACME, payment_id="renewal"))
            case "dispute":
                till.observe("stripe", disputed("lost", "first"))
            case "settle" if "release" not in is_closed:
                till.do(Settle(**ACME, hold_id=self.hold, used=Used(amount=usd(32))))
            case "release" if "settle" not in is_closed:
                till.do(Release(**ACME, hold_id=self.hold))
            case _:
                return
        self.told |= {event}

    def check(self, till):
        told, cost = self.told, usd(32) * ("settle" in self.told)
        if "dispute" in told:
            old = -cost
        elif "turn" not in told:
            old = usd(38) - cost
        else:
            old = min(usd(10), usd(38) - cost) if told & {"settle", "release"} else usd(38)
        with till.database.undone_afterwards():
            till.do(CatchUp(**ACME))
            assert balance(till) == old + usd(38) * ({"turn", "renew"} <= told), "the credit is wrong"

    def check_end(self, till):
        assert till.read("select state from subscriptions where account = 'acme'") == [("active",)]


class Readings(Scenario):
    """Stripe collects $20 for December, $5 for an upgrade half way, and $30 for January.

    Each reading shows one invoice or the cancellation, and may be as late and as stale as it likes.
    """

    events: str = ""
    told: frozenset[str] = frozenset()

    def set_up(self, till):
        for plan in PLANS:
            till.do(setting(plan))
        till.do(CreateAccount(**ACME))
        self.happen(till, "first")
        self.minutes = PERIOD // 2

    def steps(self):
        return [Step(Readings.happen, (event,)) for event in self.events.split()]

    def happen(self, till, event):
        pro, team = (at_once(PlanQueries(till.database).plans())[id].terms() for id in ("pro", "team"))
        half, turn, end = (NOON + timedelta(minutes=minutes) for minutes in (PERIOD // 2, PERIOD, 2 * PERIOD))
        terms, period_end, bought, total, state = team, turn, {}, 0, "running"
        match event.split(":"):
            case ["first"]:
                terms, bought, total = pro, {"period": Billed(pro, NOON, turn)}, 20
            case ["upgrade"]:
                bought, total = {"changed_to": Billed(team, half, turn), "changed_from": pro}, 5
            case ["renewal"]:
                period_end, bought, total = end, {"period": Billed(team, turn, end), "is_renewal": True}, 30
                self.minutes = max(self.minutes, PERIOD)
            case ["ended"]:
                period_end, state = end, "ended"
                self.minutes = max(self.minutes, PERIOD + DAY)
            case ["day", day]:
                self.minutes = max(self.minutes, int(day) * DAY)
                return
            case ["cancel"]:
                till.send(CancelSubscription(**ACME, idempotency_key="cancel"))
                self.told |= {event}
                return
            case ["dispute", payment]:
                till.observe("stripe", disputed("lost", payment))
                self.told |= {event}
                return
        shown = {"terms": terms, "next_terms": terms, "period_end": period_end, "state": state}
        subscription = RailSubscription(id="sub", customer="cus", ended_at=turn + timedelta(days=1), **shown)
        invoice = PaidInvoice(id=event, subscription="sub", total=usd(total), payments={f"pi_{event}": usd(total)})
        paid = (replace(invoice, **bought),) if total else ()
        till.do(FollowRail(**ACME, reading=Reading(rail="stripe", live=True, subscriptions=(subscription,), paid=paid)))
        self.told |= {event}

    def check(self, till):
        told = {event: figures for event, figures in INVOICES.items() if event in self.told}
        paid = {f"pi_{event}": usd(price) for event, (price, _) in told.items()}
        assert dict(till.read("select id, amount from payments")) == paid, "a payment is wrong"
        [(granted,)] = till.read(
            "select sum(amount) from entries where kind in ('grant', 'adjustment') and reason <> 'plan free'"
        )
        assert granted == usd(sum(credit for _, credit in told.values())), "the credit is not what was paid for"
        with till.database.undone_afterwards():
            till.do(CatchUp(**ACME))
            if "renewal" in told and "ended" not in self.told:
                standing = till.read("select plan, state from subscriptions")
                assert standing == [("team", "active")], "a paid period was lost"

    def check_end(self, till):
        assert "dispute:pi_first" not in self.told or till.read(
            "select 1 from plan_months where clawed_back + waived > 0"
        ), "a dispute was never applied"
