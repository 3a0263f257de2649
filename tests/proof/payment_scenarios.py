"""Payments, refills and payouts to explore, each beside a record of what its rail has said."""

# ruff: noqa: RUF012 (msgspec copies these defaults for each instance)
from datetime import timedelta

from tests.proof.explorer import Scenario, Step
from tests.proof.sandbox import at_once
from tests.support import NOON
from tillbook import InvalidRequest, usd
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.accounts.operations import CreateAccount
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.calls.records.calls import charge_id_of
from tillbook.creators.operations.listings import SetListing
from tillbook.creators.operations.payouts import PayOut, SetPayee
from tillbook.payments.operations.payments import RecordPayment
from tillbook.payments.operations.refills import EndAutoRefill, SetAutoRefill, StartRefill
from tillbook.payments.operations.top_ups import OpenTopUp, SaveCard
from tillbook.payments.records import facts
from tillbook.payments.records.payments import Offer
from tillbook.pricing.price import Used

ACME = {"account": "acme"}
OFFER = Offer(rail="stripe", decimals={"USD": 2})
TEN, SPENT, REFUNDED = usd("10"), usd("7"), usd("4")


def paid(top_up):
    return facts.Paid(top_up=top_up, payment_id=f"pi_{top_up}", local_amount=1000, currency="USD", live=True)


def spend(till, key, amount=SPENT, **labels):
    return till.do(RecordUsage(**ACME, used=Used(amount=amount), idempotency_key=key, **labels))


def balance(till, account="acme"):
    return till.read(f"select balance from accounts where id = '{account}'")[0][0]


class Payment(Scenario):
    """One top-up of $10. Its balance follows from which events have come, and not from their order or number."""

    events: str = ""
    top_up: str = ""
    told: frozenset[str] = frozenset()

    def set_up(self, till):
        till.do(CreateAccount(**ACME))
        self.top_up = till.do(OpenTopUp(**ACME, amount=TEN, offer=OFFER)).id

    def steps(self):
        return [Step(Payment.tell, (event,)) for event in self.events.split()]

    def tell(self, till, event):
        self.told |= {event}
        payment = f"pi_{self.top_up}"
        match event.split(":"):
            case ["spent"]:
                spend(till, "call")
            case ["recorded"]:
                till.do(RecordPayment(**ACME, amount=TEN, payment_id=payment, rail="stripe"))
                at_once(till.router.inbox.empty_for(payment))
            case ["paid"]:
                till.observe("stripe", paid(self.top_up))
            case ["pending"]:
                till.observe("stripe", facts.Pending(top_up=self.top_up))
            case ["failed"]:
                till.observe("stripe", facts.Failed(top_up=self.top_up, reason="declined"))
            case ["refund", state]:
                terms = {"id": "re_1", "local_amount": 400, "currency": "USD", "state": state}
                till.observe("stripe", facts.Refunded(payment_id=payment, **terms))
            case ["dispute", state]:
                till.observe("stripe", facts.Disputed(payment_id=payment, id="dp_1", state=state))
            case _:
                raise ValueError(event)

    def check(self, till):
        told = self.told
        is_disputed = told & {"dispute:open", "dispute:lost"} and "dispute:won" not in told
        is_refunded = told & {"refund:pending", "refund:succeeded"} and "refund:failed" not in told
        kept = 0 if is_disputed or not told & {"paid", "recorded"} else TEN - REFUNDED if is_refunded else TEN
        assert balance(till) == kept - SPENT * ("spent" in told), "the balance is not what was paid, kept and spent"

    def check_end(self, till):
        assert till.read("select state from top_ups") == [("paid",)]
        assert till.read("select id from inbox") == [], "a reversal was never applied"


class Refills(Scenario):
    """$10 whenever less than $5 is left, up to $20 a month. The rail may decline an attempt, pay it, or do both."""

    calls: int = 2
    attempts: int = 2
    waits: int = 0
    is_on: bool = True
    spent: frozenset[int] = frozenset()
    states: dict[str, str] = {}

    def set_up(self, till):
        till.do(CreateAccount(**ACME))
        page = till.do(SaveCard(**ACME, offer=OFFER))
        till.observe("stripe", facts.CardSaved(top_up=page.id, customer="c", method="m", description="Visa", live=True))
        till.do(SetAutoRefill(**ACME, threshold=usd("5"), amount=TEN, monthly_cap=2 * TEN, offer=OFFER))

    def steps(self):
        yield Step(Refills.wait, (7 * 60,), self.waits)
        yield Step(Refills.start, (), self.attempts)
        yield Step(Refills.switch_off)
        yield from (Step(Refills.spend, (call,)) for call in range(self.calls))
        yield from (Step(action, (id,)) for id in self.states for action in (Refills.pay, Refills.decline))

    @property
    def balance(self):
        return TEN * list(self.states.values()).count("paid") - SPENT * len(self.spent)

    def spend(self, till, call):
        spend(till, f"call {call}")
        self.spent |= {call}

    def start(self, till):
        if attempt := till.do(StartRefill(**ACME, offer=OFFER)):
            states = list(self.states.values())
            assert self.is_on, "a card was charged without consent"
            assert self.balance < usd("5"), "a card was charged with no need"
            assert "new" not in states, "two refills are under way"
            assert states.count("paid") < 2, "a refill passes the monthly cap"
            self.states[attempt.id] = "new"
        else:
            assert self.states or not self.is_on, "an empty account was not refilled"

    def switch_off(self, till):
        till.do(EndAutoRefill(**ACME))
        self.is_on = False

    def pay(self, till, id):
        till.observe("stripe", paid(id))
        self.states[id] = "paid"

    def decline(self, till, id):
        till.observe("stripe", facts.Failed(top_up=id, reason="declined"))
        if self.states[id] == "new":
            self.states[id] = "failed"

    def check(self, till):
        assert balance(till) == self.balance, "the balance is not what was paid and spent"
        assert dict(till.read("select id, state from top_ups where kind = 'refill'")) == self.states

    def check_end(self, till):
        assert till.read("select count(*) from payments") == [(len(self.states),)]


class Payouts(Scenario):
    """Ann has earned $7 and asks for $4 at a time. Of the rail's answers, the last that was asked for holds."""

    methods: dict[str, str] = {}
    """By request."""
    answers: tuple[str, ...] = ()
    charge: str = ""
    earned: int = usd("7")
    payouts: dict[str, str] = {}
    latest: dict[str, int] = {}

    def set_up(self, till):
        till.do(CreateAccount(**ACME))
        till.do(CreateAccount(account="ann"))
        till.do(SetPayee(account="ann", payee="ann at the rail"))
        till.do(SetListing(account="ann", id="app", markup_bps=10_000))
        till.do(RecordPayment(**ACME, amount=2 * TEN, payment_id="transfer"))
        self.charge = charge_id_of(spend(till, "call", 2 * TEN, app="app").id)

    def steps(self):
        yield Step(Payouts.refund_the_call)
        for request, method in self.methods.items():
            yield Step(Payouts.pay_out, (request,))
            if method == "routable" and request in self.payouts:
                yield from (Step(Payouts.hear, (request, answer)) for answer in range(len(self.answers)))

    @property
    def available(self):
        canceled = sum(self.answers[answer] == "canceled" for answer in self.latest.values())
        return self.earned - usd("4") * (len(self.payouts) - canceled)

    def refund_the_call(self, till):
        till.do(Refund(**ACME, charge_id=self.charge, reason="slow", idempotency_key="refund"))
        self.earned = 0
        self.book_setbacks(till)

    def book_setbacks(self, till):
        """As the job does."""
        till.read("insert into setbacks values ('ann', 'recheck', false)")
        # Ids follow from the command, and this one may book something more than once.
        [(till.repeat,)] = till.read("select count(*) from entries where account = 'ann'")
        till.do(CatchUp(account="ann"))
        till.read("delete from setbacks where is_booked")

    def pay_out(self, till, request):
        terms = {"amount": usd("4"), "method": self.methods[request], "idempotency_key": f"payout {request}"}
        answer = till.send(PayOut(account="ann", **terms))
        if request in self.payouts:
            assert getattr(answer, "id", None) == self.payouts[request], "a repeated payout was not recognised"
        elif self.available < usd("4"):
            assert isinstance(answer, InvalidRequest), "more was paid out than was earned"
        else:
            self.payouts[request] = answer.id

    def hear(self, till, request, answer):
        terms = {
            "state": self.answers[answer],
            "reference": f"t{request}",
            "asked_at": NOON + timedelta(seconds=answer),
        }
        till.observe("routable", facts.PayoutSeen(payout=self.payouts[request], **terms))
        self.latest[request] = max(answer, self.latest.get(request, 0))
        self.book_setbacks(till)

    def check(self, till):
        credit = usd("4") * sum(self.methods[request] == "credit" for request in self.payouts)
        taken = min(credit, max(0, -self.available))
        assert till.read("select sum(amount) from accruals") == [(self.available + taken,)], "the earnings are wrong"
        assert balance(till, "ann") == credit - taken

    def check_end(self, till):
        ends = {id: self.answers[-1] if request in self.latest else "paid" for request, id in self.payouts.items()}
        assert dict(till.read("select id, state from payouts")) == ends
