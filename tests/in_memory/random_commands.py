"""Makes any command at random, about the records that a till has stored."""

from datetime import timedelta
from typing import get_args

from msgspec.structs import replace

from tests.batch_jobs.steps import input_for
from tests.in_memory import billing, invoicing, paying, plans
from tests.in_memory.till import DAY, HOUR, LARGE, MINUTE, OTHER, SMALL, copy_of, tokens
from tillbook import Usage, usd
from tillbook.access.operations.keys import CreateKey, CreateToken, RevokeKey, UpdateKey
from tillbook.access.records.keys import StoredKey
from tillbook.alerts.operations import Ending, ResolveMessage, RetryMessage
from tillbook.batch_jobs.operations import BillResults, ConfirmBatch, DoubtBatch, EndBatch, LinkBatch, SubmitBatch
from tillbook.batch_jobs.records import BatchJob, BatchResult
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.accounts.operations import (
    CreateAccount,
    Pause,
    Resume,
    SetCreditLimit,
    SetCurrency,
    SetLowBalance,
    SetMarkup,
    UpdateAccount,
)
from tillbook.core.budgets.operations.changes import CopyPlanBudgets, DeleteBudget, DraftBudget, SetBudget
from tillbook.core.calls.arguments import Forwarding
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import ChargeNow, RecordUsage
from tillbook.core.calls.operations.corrections import Correct, Refund
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.operations.notices import (
    NoteMarkAgain,
    NoteProviderTrouble,
    NoteRefusedField,
    NoteStorageInDoubt,
    NoteUnpaidStorage,
)
from tillbook.core.calls.operations.settling import BookStoredSettle, Settle
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.core.credit.operations.allowances import EndAllowance, SetAllowance
from tillbook.core.credit.operations.grants import Adjust, GrantCredit, OpenBalance, UpdateGrant
from tillbook.core.credit.records import Grant
from tillbook.core.earnings.operations import Accrue
from tillbook.core.outbox.operations import GiveUp
from tillbook.core.outbox.records import Message
from tillbook.core.rate_limits.operations import DeleteRateLimit, SetRateLimit
from tillbook.core.reviews.operations import MendReview
from tillbook.creators.operations.listings import EndListing, SetListing
from tillbook.creators.operations.payouts import CancelPayout, PayOut, SetPayee
from tillbook.creators.records import Payout
from tillbook.db.records import SERVICE, TILLBOOK, id_stem
from tillbook.erasure.operations.steps import BeginErasure, DropEmptyTallies, EndErasure, RenameCalls
from tillbook.erasure.records import Pseudonyms
from tillbook.invoices.operations.collecting import ClaimInvoice, NoteInvoiceFailure, SeeInvoice
from tillbook.invoices.operations.invoices import PayInvoice, SetInvoicing, WriteOff
from tillbook.invoices.operations.months import AwaitMonthEnd, CloseMonth, MarkOverdue, NumberInvoice
from tillbook.invoices.records import Booked, Invoice, Period, Terms
from tillbook.leases.operations import DrawOnLease, HoldFromLease, OpenLease
from tillbook.payments.operations.facts import HoldReversal, Observe
from tillbook.payments.operations.payments import RecordPayment, RefundPayment
from tillbook.payments.operations.refills import EndAutoRefill, ForgetCard, SetAutoRefill, StartRefill
from tillbook.payments.operations.sending import SendPayout, SendRefill, SendRefund
from tillbook.payments.operations.top_ups import OpenTopUp, SaveCard
from tillbook.payments.records import facts
from tillbook.payments.records.errands import RailAnswer
from tillbook.payments.records.payments import Payment, TopUp
from tillbook.payments.restores.operations import NoteRestore, WithdrawRefill
from tillbook.plans.billing.operations import AnswerRequest, FollowRail, NoteCardPage
from tillbook.plans.operations.applying import ApplyPlans
from tillbook.plans.operations.plans import RetirePlan, SetPlan
from tillbook.plans.operations.subscribers import JoinDefault, MarkMove
from tillbook.plans.operations.subscriptions import (
    CancelSubscription,
    ChangePlan,
    QuotePlan,
    Renew,
    ResumeSubscription,
    Subscribe,
    WithdrawChange,
)
from tillbook.plans.records.subscriptions import StoredSubscription
from tillbook.prices.operations.proposals import ProposePrice
from tillbook.prices.operations.repricing import RepriceCall
from tillbook.pricing.estimate import Demand
from tillbook.pricing.price import Used
from tillbook.reconcile.operations.booking import BookDifference
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reconcile.operations.totals import ReconcileTotal
from tillbook.reconcile.records import Figures
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import Review
from tillbook.statements.month_end.operations import CloseAccountsPeriod, CloseBooks

MODELS = (SMALL, LARGE, OTHER)


class RandomCommands:
    """It reads the records once, so all the commands of a batch are about the same few."""

    def __init__(self, till, random, account, purged_holds=()):
        self.random, self.now, self.account = random, till.now, account
        self.stored = {
            kind: till.all(kind, account=account)[-4:]
            for kind in (StoredSubscription, Payment, Hold, Charge, Review, TopUp, Payout, StoredKey, Invoice, Grant)
        }
        self.stored[BatchJob] = till.all(BatchJob, account=account)[-2:]
        self.stored[Hold] += purged_holds
        rows = till.all(Message, account=account)
        self.stored[Message] = [row for row in rows if "type" not in row.body][-3:] or rows[-1:]
        self.leases = [hold for hold in till.all(Hold, account=account) if hold.is_lease][-2:]
        [(self.price_book,)] = till.database.read("select max(number) from price_books")
        self.till, self.claimed, self.differences = till, [], []

    def one_of(self, *choices):
        return self.random.choice(choices)

    def rarely(self, value, otherwise=None):
        return value if self.random.random() < 0.25 else otherwise

    def record(self, kind):
        """It raises `IndexError` if the account has none."""
        return self.random.choice(self.stored[kind])

    def amount(self):
        return usd(self.one_of(1, 2, 5, 12, 30))

    def labels(self):
        labels = {"user": "u", "feature": "chat", "run": "r", "app": "tutor", "key_id": "k", "byok": True}
        return {name: value for name, value in labels.items() if self.rarely(True)}

    def used(self):
        told = {"model": self.one_of(*MODELS), "provider_request_id": self.one_of(None, "req_1", "req_2")}
        counted = tokens(self.one_of(1, 3) * 10**6, estimated=self.rarely(True, False), **told)
        return self.one_of(counted, counted, Used(amount=self.amount()), Used(cost=self.amount(), **told))

    def charge_id(self):
        return self.record(Hold).charge_id if self.rarely(True) else self.record(Charge).id

    def hold_id(self):
        return self.one_of(*(claim["hold_id"] for claim in self.claimed), self.record(Hold).id)

    def claim(self, hold):
        """The terms of a stored hold, or those of a call that the ledger has never heard of."""
        if self.claimed and self.rarely(True):
            return self.one_of(*self.claimed)
        if id_stem(hold.placed_at) in hold.id and self.random.random() < (0.1 if hold.is_lease else 0.6):
            return {"hold_id": hold.id, "terms": replace(copy_of(hold), **self.rarely(self.labels(), {}))}
        terms = replace(copy_of(hold), amount=hold.amount // 4)
        lies = ({"placed_at": self.now - DAY}, {"placed_at": self.now + DAY}, {"model": OTHER}, {"price_book": 2})
        terms = replace(terms, **self.rarely(self.one_of(self.labels(), *lies), {}))
        id = f"hold_{id_stem(terms.placed_at)}{self.account.encode().hex()}{self.one_of(0, 1, 2)}"
        self.claimed.append({"hold_id": id, "terms": terms})
        return self.claimed[-1]

    def from_lease(self):
        lease = self.one_of(*self.leases)
        return self.claim(lease) | {"lease_id": self.rarely(self.record(Hold), lease).id}

    def settle(self):
        call = self.one_of({"hold_id": self.hold_id()}, {"hold_id": self.hold_id()}, self.claim(self.record(Hold)))
        return call | {"used": self.used(), "abandoned": self.rarely(True, False)}

    def budget(self):
        narrowed = self.one_of({"user": "u"}, {"per": "user"}, {"run": "r"}, {"model": "p/*"}, {"feature": "chat"}, {})
        terms = self.rarely({"account": SERVICE, "id": "all"}, narrowed | {"id": self.account + self.one_of("1", "2")})
        return terms | {"limit": 20 * self.amount(), "window": self.one_of("day", "month")}

    def payment_id(self):
        return f"pi_{self.account}{self.one_of(1, 2, 3)}"

    def choice_of_plan(self):
        plan = self.one_of(*plans.PLANS)
        seats = self.one_of(1, 2, 3) if plan == "team" else None
        paying = self.rarely(self.one_of({}, billing.CHECKOUT), {"payment_id": self.payment_id()})
        return {"plan": plan, "seats": seats, **paying}

    def fact(self):
        payment, state = self.payment_id(), self.one_of
        return self.one_of(
            lambda: paying.paid(self.record(TopUp), payment),
            lambda: paying.paid(self.record(TopUp), payment, is_provisional=self.rarely(True, False)),
            lambda: paying.card_saved(self.record(TopUp)),
            lambda: facts.Failed(top_up=self.record(TopUp).id, reason="declined"),
            lambda: facts.Authorized(top_up=self.record(TopUp).id, payment_id=payment, reference="ref"),
            lambda: facts.Noted(top_up=self.record(TopUp).id, replaces="ref", reference="claimed"),
            lambda: facts.Doubt(top_up=self.record(TopUp).id, payment_id=payment, message="odd"),
            lambda: paying.refunded(500, f"re_{payment}", state("succeeded", "failed"), payment_id=payment),
            lambda: paying.disputed(state("open", "won", "lost"), payment, f"dp_{payment}", step=state(0, 1, 2)),
            lambda: facts.PayoutSeen(payout=self.record(Payout).id, state=state("paid", "stalled", "canceled")),
        )()

    def invoice_at_stripe(self):
        invoice, state = self.record(Invoice), self.one_of("open", "open", "paid", "paid", "void", "uncollectible")
        payments = {self.payment_id(): self.one_of(invoice.total or usd(1), usd(1))}
        news = {
            "tax": self.rarely(usd("0.19"), 0),
            "payments": self.one_of({}, payments),
            "waived": self.rarely(usd(1), 0),
        }
        return {"month": invoice.month, "seen": invoicing.seen(invoice, state, **news), "pauses": True}

    def makers(self):
        """A function for each kind of command, which makes its fields."""
        one_of, rarely, amount, record, model = self.one_of, self.rarely, self.amount, self.record, self.one_of(*MODELS)
        erased = Pseudonyms("k", self.account).of_user("u")
        now, offer, correction = self.now, {"offer": paying.CARDS}, {"approval_above": self.one_of(None, 1)}
        return {
            CreateAccount: dict,
            SubmitBatch: lambda: {"provider": "p", "version_path": "", "patience": 1, "input": input_for(model)},
            ConfirmBatch: lambda: {"id": record(BatchJob).id, "provider_batch_id": one_of("a", "b")},
            LinkBatch: lambda: {"id": record(BatchJob).id, "provider_batch_id": one_of("a", "b")},
            BillResults: lambda: {
                "id": (job := record(BatchJob)).id,
                "start": job.results,
                "results": (BatchResult(Used(usage=Usage(input_tokens=one_of(1, 500)), served_model=model)),) * 2,
                "all_results": rarely(2, 4),
            },
            DoubtBatch: lambda: {"id": record(BatchJob).id, "cause": "lost", "message": "Lost."},
            EndBatch: lambda: {"id": (job := record(BatchJob)).id, "was": job.state, "loss": rarely("Lost.")},
            SetCreditLimit: lambda: {"credit_limit": one_of(0, usd(200), "unlimited")},
            SetLowBalance: lambda: {"low_balance": amount()},
            Pause: dict,
            Resume: dict,
            CatchUp: dict,
            BeginErasure: lambda: {"user": one_of("u", "v"), "reason": "r", "key": "k"},
            RenameCalls: lambda: {"subject": erased, "charge_ids": (record(Charge).id,)},
            DropEmptyTallies: lambda: {"series": "none", "period": 0, "subjects": ("u",)},
            EndErasure: lambda: {"subject": erased},
            GrantCredit: lambda: (
                {"amount": 3 * amount(), "reason": "r", "expires_at": rarely(now + HOUR)}
                | one_of({}, {"kind": "purchased", "payment_id": rarely(self.payment_id())})
            ),
            UpdateGrant: lambda: (
                {"number": record(Grant).number, "draw_order": one_of(None, -1, 1)}
                | one_of({"expires_at": now + HOUR}, {"expires_at": now + DAY}, {"clear": ("expires_at",)})
            ),
            Adjust: lambda: {"amount": one_of(1, -1) * amount(), "reason": "r", "actor": "ops"},
            SetInvoicing: lambda: {
                "enabled": not rarely(rarely(True)),
                "timezone": one_of("Asia/Tokyo", "America/Lima"),
            },
            CloseBooks: lambda: {"account": SERVICE},
            CloseAccountsPeriod: lambda: {"until": now - HOUR},
            AwaitMonthEnd: lambda: {"replaces": now, "end": now + HOUR},
            CloseMonth: lambda: {
                "period": Period("", "UTC", now, now),
                "booked": Booked(0, 0, (), 0),
                "terms": Terms(),
            },
            NumberInvoice: lambda: {"month": record(Invoice).month, "number": 1},
            MarkOverdue: lambda: {"month": record(Invoice).month, "pauses": True},
            ClaimInvoice: lambda: {"month": record(Invoice).month},
            NoteInvoiceFailure: lambda: {"month": record(Invoice).month, "failure": "No."},
            SeeInvoice: self.invoice_at_stripe,
            PayInvoice: lambda: (
                {"month": record(Invoice).month, "amount": rarely(amount()), "payment_id": self.payment_id()}
            ),
            WriteOff: lambda: {"reason": "r", "month": record(Invoice).month if rarely(True) else None},
            SetAllowance: lambda: {"amount": amount(), "rollover_cap": amount()},
            EndAllowance: dict,
            Reserve: lambda: (
                self.labels()
                | {"model": one_of((model,), MODELS), "is_sent": one_of(True, False)}
                | one_of(
                    {"amount": amount()},
                    {"demand": Demand(input_tokens=10**5, max_output_tokens=10**5)},
                    {"demand": Demand(input_tokens=10**5), "forwarding": Forwarding()},
                )
            ),
            Heartbeat: lambda: {
                "hold_id": self.hold_id(),
                "usage_so_far": one_of(None, Usage(input_tokens=10**6)),
                "grow_to": rarely(amount()),
                "provider_request_id": rarely("req_1"),
            },
            Settle: self.settle,
            Release: lambda: {"hold_id": self.hold_id(), "actor": rarely(TILLBOOK)},
            OpenLease: lambda: (
                {"lease_id": f"hold_{id_stem(now)}{self.random.getrandbits(60):016x}", "amount": amount()}
                | {"model": one_of((), (model,)), "app": rarely("tutor"), "user": rarely("u"), "is_sent": True}
            ),
            DrawOnLease: lambda: self.from_lease() | {"used": self.used(), "released": rarely(True, False)},
            HoldFromLease: self.from_lease,
            ChargeNow: lambda: self.labels() | {"used": self.used()},
            RecordUsage: lambda: (
                self.labels() | {"used": self.used(), "at": rarely(now + one_of(-DAY, -40 * DAY, MINUTE))}
            ),
            Refund: lambda: {"charge_id": self.charge_id(), "amount": rarely(usd(1)), "reason": "r"},
            Correct: lambda: {"charge_id": self.charge_id(), "used": self.used(), "reason": "r"},
            ResolveReview: lambda: {"review_id": record(Review).id, "book": rarely(False, True)},
            MendReview: lambda: {"review_id": record(Review).id},
            NoteMarkAgain: lambda: {"charge_id": record(Charge).id, "mark": "p: odd", "earlier": 1},
            SetMarkup: lambda: {"markup_bps": one_of(None, 1000), "model": one_of("*", model)},
            OpenBalance: lambda: {"amount": one_of(1, -1) * amount()},
            ReconcileCall: lambda: (
                {"charge_id": self.charge_id(), "provider": model[0], "model": model, "as_of": now + MINUTE}
                | {"counts": {"input_tokens": 2 * 10**6}, "cost": rarely(amount())}
                | {"provider_request_id": one_of(None, "req_1"), **correction}
                | rarely({"is_orphan": True, "charge_id": f"chg_{id_stem(now)}{self.account}"}, {})
            ),
            ReconcileTotal: lambda: (
                {"provider": "p", "day": "2026-01-01", "model": SMALL, "price_book": self.price_book, **correction}
                | {"reported": Figures(cost=amount()), "ours": Figures(cost=usd(5)), "reported_at": now}
            ),
            BookDifference: self.difference,
            RepriceCall: lambda: {"charge_id": (call := record(Charge)).id, "price_book": call.price_book},
            ProposePrice: lambda: {"change_id": "c", "model": model, "message": "m", "change": {}},
            NoteStorageInDoubt: lambda: {"provider": "p", "cause": "lost", "message": "m"},
            NoteRefusedField: lambda: {"provider": "p", "kind": "field", "name": "odd"},
            NoteUnpaidStorage: lambda: {"provider": "p", "until": self.now},
            NoteProviderTrouble: lambda: {"provider": "p", "trouble": "key", "message": "m"},
            SetBudget: self.budget,
            DraftBudget: self.budget,
            CopyPlanBudgets: dict,
            DeleteBudget: lambda: one_of({"account": SERVICE, "id": "all"}, {"id": f"{self.account}1"}),
            SetRateLimit: lambda: (
                {"id": one_of("a", "b"), "model": rarely(model), "tokens_per_minute": 10**7}
                | one_of({}, {"user": "u"}, {"per": "key"}, {"per": "user", "account": SERVICE})
                | one_of({"requests_per_minute": 20}, {"concurrent": 5})
            ),
            DeleteRateLimit: lambda: {"id": one_of("a", "b")} | rarely({"account": SERVICE}, {}),
            CreateKey: lambda: {"secret_hash": str(self.random.random()), "app": rarely("tutor")},
            CreateToken: lambda: (
                {"account": SERVICE, "name": "n", "role": "admin", "secret_hash": str(self.random.random())}
            ),
            UpdateKey: lambda: {"id": record(StoredKey).id, "models": rarely((model,)), "clear": ("name",)},
            UpdateAccount: lambda: {"email": "ann@example.com", "metadata": rarely({"a": 1}), "clear": ("name",)},
            RevokeKey: lambda: {"id": record(StoredKey).id},
            BookStoredSettle: lambda: {"id": one_of(*(row.id for row in self.stored[Message] if row.charge))},
            GiveUp: lambda: {"id": record(Message).id, "lease": None, "error": "e"},
            RetryMessage: lambda: {"id": record(Message).id},
            ResolveMessage: lambda: (
                {"id": record(Message).id, "action": one_of(*get_args(Ending))}
                | {"finding": one_of(None, *(RailAnswer(now + 2 * HOUR, has_it) for has_it in (True, False)))}
            ),
            OpenTopUp: lambda: {"amount": usd(20), "currency": rarely("EUR"), **offer},
            SaveCard: lambda: offer,
            Observe: lambda: {"rail": "stripe", "fact": self.fact()},
            HoldReversal: lambda: {"rail": "stripe", "fact": paying.refunded(500), "why": "it was adjusted."},
            RecordPayment: lambda: (
                {"payment_id": self.payment_id(), "rail": one_of("bank", "stripe")}
                | one_of({"amount": usd(20)}, {"local_amount": 2000}, {"local_amount": 2000, "currency": "EUR"})
            ),
            RefundPayment: lambda: (
                {"payment_id": self.payment_id(), "amount": rarely(usd(1)), "reason": "r", "reference": rarely("ref")}
            ),
            SetAutoRefill: lambda: {"threshold": usd(99), "amount": usd(10), "monthly_cap": usd(99), **offer},
            EndAutoRefill: dict,
            StartRefill: lambda: offer,
            SendRefill: lambda: {"id": self.record(TopUp).id},
            WithdrawRefill: lambda: {"top_up": self.record(TopUp).id},
            NoteRestore: lambda: (
                {"since": self.now, "noticed_at": self.now, "message": "m", "needs_a_person": self.one_of(True, False)}
            ),
            ForgetCard: dict,
            SetCurrency: lambda: {"currency": one_of("USD", "EUR", "JPY", "credits")},
            SetListing: lambda: (
                one_of({"id": "tutor"}, {"id": model, "kind": "model", "hosted": rarely(True, False)})
                | {"markup_bps": one_of(1000, 5000)}
            ),
            EndListing: lambda: {"id": one_of("tutor", model)},
            Accrue: lambda: {"charge_id": one_of(*(call.id for call in self.stored[Charge] if call.payees))},
            SetPayee: lambda: {"payee": "payee"},
            PayOut: lambda: one_of({}, {"method": "credit"}, {"method": "manual", "reference": "ref"}),
            SendPayout: lambda: {
                "id": (one := record(Payout)).id,
                "looked_at": now,
                "last_sent_at": one.sent_at,
            },
            SendRefund: lambda: one_of(
                *({"id": r.own_id, "grant": p.grant} for p in self.stored[Payment] for r in p.refunds if r.own_id)
            ),
            SetPlan: lambda: {"account": SERVICE, **plans.at_random(self.random)},
            ApplyPlans: lambda: {"account": SERVICE, "plans": plans.PLANS, "dry_run": one_of(False, True)},
            RetirePlan: lambda: {"account": SERVICE, "id": one_of(*plans.PLANS)},
            MarkMove: lambda: {"account": SERVICE, "id": one_of(*plans.PLANS)},
            JoinDefault: dict,
            Subscribe: self.choice_of_plan,
            ChangePlan: self.choice_of_plan,
            QuotePlan: lambda: {"plan": one_of(*plans.PLANS)},
            Renew: lambda: {"payment_id": self.payment_id()},
            CancelSubscription: lambda: {"now": rarely(True, False)},
            ResumeSubscription: dict,
            WithdrawChange: dict,
            FollowRail: lambda: {"reading": billing.at_random(self.random, now, record(StoredSubscription))},
            NoteCardPage: lambda: {"page": "page"},
            AnswerRequest: lambda: {
                "request": (record(StoredSubscription).collection or billing.STRIPE).request or 1,
                "url": one_of(None, "page"),
            },
            CancelPayout: lambda: {"id": record(Payout).id, "reason": "r"},
        }

    def difference(self):
        """It is stored as a run would store it. A correction's figures are right once it has been tried."""
        if self.differences and self.rarely(True):
            return self.one_of(*self.differences)
        kind = self.one_of(ReconcileCall, ReconcileTotal, RecordUsage)
        proposal = kind(**{"account": self.account} | self.makers()[kind]())
        id = f"dif_{self.random.getrandbits(64)}"
        self.till.database.read(
            "insert into differences (id, run_id, provider, kind, state, about, amount, cost, can_book, rank, "
            "is_unseen_call) "
            f"values ('{id}', 'run', 'p', 'usage', 'open', '{id}', 0, 0, 1, 0, 0)"
        )
        self.differences.append({"id": id, "about": id, "proposal": proposal})
        return self.differences[-1]

    def command(self, kinds):
        while True:
            kind = self.one_of(*kinds)
            try:
                fields = {"account": self.account} | self.makers()[kind]()
            except IndexError:
                continue
            if kind in WITH_KEYS:
                fields["idempotency_key"] = self.rarely(self.one_of("a", "b"))
            return kind(**fields)

    def pause(self):
        return self.one_of(*[timedelta(seconds=1)] * 20, 20 * MINUTE, 2 * HOUR, 32 * DAY)


WITH_KEYS = (Reserve, Settle, ChargeNow, RecordUsage, Refund)
CALLS = (
    *WITH_KEYS,
    *(Reserve, Settle, Heartbeat, Release, GrantCredit, UpdateGrant, Resume),
)
INVOICING = (
    *(SetInvoicing, SetCreditLimit, SeeInvoice, SeeInvoice, PayInvoice, PayInvoice, WriteOff, MarkOverdue, Accrue),
    *(RecordUsage, Refund, Correct, GrantCredit, Adjust, RecordPayment, RefundPayment, Observe, Observe),
)
THEMES = (
    (OpenLease, DrawOnLease, HoldFromLease, BookStoredSettle, SetBudget),
    (Correct, ResolveReview, ReconcileCall, ReconcileTotal, RepriceCall, BookDifference),
    (OpenTopUp, Observe, Observe, RefundPayment, PayOut),
    (SetPlan, Subscribe, ChangePlan, Renew, Observe, RefundPayment),
    (SetPlan, Subscribe, ChangePlan, FollowRail, FollowRail, CancelSubscription),
    (GiveUp, ResolveMessage, Observe, RecordPayment, RefundPayment),
)
"""Commands that must meet often for much to happen."""
