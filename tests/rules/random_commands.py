"""Makes any command at random, about the records that a till has stored."""

from datetime import timedelta
from typing import get_args

from msgspec.structs import replace

from tests.rules import paying
from tests.rules.till import DAY, HOUR, LARGE, MINUTE, OTHER, SMALL, copy_of, tokens
from tillbook import Usage, usd
from tillbook.access.records.keys import StoredKey
from tillbook.core import admin_commands as admin
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.core.outbox.records import Message
from tillbook.creators import commands as earning
from tillbook.creators.records import Payout
from tillbook.db.records import SERVICE, TILLBOOK, id_stem
from tillbook.engine import commands
from tillbook.leases import commands as leases
from tillbook.payments import commands as payments
from tillbook.payments import sending_commands as sending
from tillbook.payments.records import facts
from tillbook.payments.records.payments import Payment, TopUp
from tillbook.payments.restores import commands as restores
from tillbook.pricing.estimate import Demand
from tillbook.pricing.price import Used
from tillbook.reconcile import commands as bills
from tillbook.reconcile.records import Figures
from tillbook.reviews.records import Review

MODELS = (SMALL, LARGE, OTHER)


class RandomCommands:
    """It reads the records once, so all the commands of a batch are about the same few."""

    def __init__(self, till, random, account, purged_holds=()):
        self.random, self.now, self.account = random, till.now, account
        self.stored = {
            kind: till.all(kind, account=account)[-4:]
            for kind in (Payment, Hold, Charge, Review, TopUp, Payout, StoredKey)
        }
        self.stored[Hold] += purged_holds
        rows = till.all(Message, account=account)
        self.stored[Message] = [row for row in rows if "type" not in row.body][-3:] or rows[-1:]
        self.leases = [hold for hold in till.all(Hold, account=account) if hold.is_lease][-2:]
        [(self.price_book,)] = till.database.read("select max(number) from price_books")
        self.claimed = []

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

    def makers(self):
        """A function for each kind of command, which makes its fields."""
        one_of, rarely, amount, record, model = self.one_of, self.rarely, self.amount, self.record, self.one_of(*MODELS)
        now, offer, correction = self.now, {"offer": paying.CARDS}, {"approval_above": self.one_of(None, 1)}
        return {
            commands.CreateAccount: dict,
            commands.SetCreditLimit: lambda: {"credit_limit": one_of(0, usd(200), "unlimited")},
            commands.SetLowBalance: lambda: {"low_balance": amount()},
            commands.Pause: dict,
            commands.Resume: dict,
            commands.CatchUp: dict,
            commands.GrantCredit: lambda: (
                {"amount": 3 * amount(), "reason": "r", "expires_at": rarely(now + HOUR)}
                | one_of({}, {"kind": "purchased", "payment_id": rarely(self.payment_id())})
            ),
            commands.Adjust: lambda: {"amount": one_of(1, -1) * amount(), "reason": "r", "actor": "ops"},
            commands.SetAllowance: lambda: {"amount": amount(), "rollover_cap": amount()},
            commands.EndAllowance: dict,
            commands.Reserve: lambda: (
                self.labels()
                | {"model": one_of((model,), MODELS), "is_sent": one_of(True, False)}
                | one_of(
                    {"amount": amount()},
                    {"demand": Demand(input_tokens=10**5, max_output_tokens=10**5)},
                    {"demand": Demand(input_tokens=10**5), "forwarding": commands.Forwarding()},
                )
            ),
            commands.Heartbeat: lambda: {
                "hold_id": self.hold_id(),
                "usage_so_far": one_of(None, Usage(input_tokens=10**6)),
                "grow_to": rarely(amount()),
                "provider_request_id": rarely("req_1"),
            },
            commands.Settle: self.settle,
            commands.Release: lambda: {"hold_id": self.hold_id(), "actor": rarely(TILLBOOK)},
            leases.OpenLease: lambda: (
                {"lease_id": f"hold_{id_stem(now)}{self.random.getrandbits(60):016x}", "amount": amount()}
                | {"model": one_of((), (model,)), "app": rarely("tutor"), "user": rarely("u"), "is_sent": True}
            ),
            leases.DrawOnLease: lambda: self.from_lease() | {"used": self.used(), "released": rarely(True, False)},
            leases.HoldFromLease: self.from_lease,
            commands.ChargeNow: lambda: self.labels() | {"used": self.used()},
            commands.RecordUsage: lambda: (
                self.labels() | {"used": self.used(), "at": rarely(now + one_of(-DAY, -40 * DAY, MINUTE))}
            ),
            commands.Refund: lambda: {"charge_id": self.charge_id(), "amount": rarely(usd(1)), "reason": "r"},
            commands.Correct: lambda: {"charge_id": self.charge_id(), "used": self.used(), "reason": "r"},
            commands.ResolveReview: lambda: {"review_id": record(Review).id, "book": rarely(False, True)},
            bills.MendReview: lambda: {"review_id": record(Review).id},
            bills.NoteMarkAgain: lambda: {"charge_id": record(Charge).id, "mark": "p: odd", "earlier": 1},
            bills.SetMarkup: lambda: {"markup_bps": one_of(None, 1000), "model": one_of("*", model)},
            bills.OpenBalance: lambda: {"amount": one_of(1, -1) * amount()},
            bills.ReconcileCall: lambda: (
                {"charge_id": self.charge_id(), "provider": model[0], "model": model, "as_of": now + MINUTE}
                | {"counts": {"input_tokens": 2 * 10**6}, "cost": rarely(amount())}
                | {"provider_request_id": one_of(None, "req_1"), **correction}
                | rarely({"is_orphan": True, "charge_id": f"chg_{id_stem(now)}{self.account}"}, {})
            ),
            bills.ReconcileTotal: lambda: (
                {"provider": "p", "day": "2026-01-01", "model": SMALL, "price_book": self.price_book, **correction}
                | {"reported": Figures(cost=amount()), "ours": Figures(cost=usd(5)), "reported_at": now}
            ),
            bills.RepriceCall: lambda: {"charge_id": (call := record(Charge)).id, "price_book": call.price_book},
            bills.ProposePrice: lambda: {"change_id": "c", "model": model, "message": "m", "change": {}},
            bills.NoteRefusedField: lambda: {"provider": "p", "kind": "field", "name": "odd"},
            bills.NoteProviderTrouble: lambda: {"provider": "p", "trouble": "key", "message": "m"},
            bills.Alert: lambda: {"type": "outbox.dead", "message": "m", "once": "once"},
            admin.SetBudget: self.budget,
            admin.DraftBudget: self.budget,
            admin.DeleteBudget: lambda: one_of({"account": SERVICE, "id": "all"}, {"id": f"{self.account}1"}),
            admin.CreateKey: lambda: {"secret_hash": str(self.random.random()), "app": rarely("tutor")},
            admin.CreateToken: lambda: (
                {"account": SERVICE, "name": "n", "role": "admin", "secret_hash": str(self.random.random())}
            ),
            admin.RevokeKey: lambda: {"id": record(StoredKey).id},
            admin.BookStoredSettle: lambda: {"id": one_of(*(row.id for row in self.stored[Message] if row.charge))},
            admin.GiveUp: lambda: {"id": record(Message).id, "lease": None, "error": "e"},
            admin.RetryMessage: lambda: {"id": record(Message).id},
            admin.ResolveMessage: lambda: (
                {"id": record(Message).id, "action": one_of(*get_args(admin.Ending))}
                | {"finding": one_of(None, *(sending.Finding(now + 2 * HOUR, has_it) for has_it in (True, False)))}
            ),
            payments.OpenTopUp: lambda: {"amount": usd(20), "currency": rarely("EUR"), **offer},
            payments.SaveCard: lambda: offer,
            payments.Observe: lambda: {"rail": "stripe", "fact": self.fact()},
            payments.RecordPayment: lambda: (
                {"payment_id": self.payment_id(), "rail": one_of("bank", "stripe")}
                | one_of({"amount": usd(20)}, {"local_amount": 2000}, {"local_amount": 2000, "currency": "EUR"})
            ),
            payments.RefundPayment: lambda: (
                {"payment_id": self.payment_id(), "amount": rarely(usd(1)), "reason": "r", "reference": rarely("ref")}
            ),
            payments.SetAutoRefill: lambda: {"threshold": usd(99), "amount": usd(10), "monthly_cap": usd(99), **offer},
            payments.EndAutoRefill: dict,
            payments.StartRefill: lambda: offer,
            restores.WithdrawRefill: lambda: {"top_up": self.record(TopUp).id},
            restores.NoteRestore: lambda: (
                {"since": self.now, "noticed_at": self.now, "message": "m", "needs_a_person": self.one_of(True, False)}
            ),
            payments.ForgetCard: dict,
            payments.SetCurrency: lambda: {"currency": one_of("USD", "EUR", "JPY", "credits")},
            earning.SetListing: lambda: (
                one_of({"id": "tutor"}, {"id": model, "kind": "model", "hosted": rarely(True, False)})
                | {"markup_bps": one_of(1000, 5000)}
            ),
            earning.EndListing: lambda: {"id": one_of("tutor", model)},
            earning.Accrue: lambda: {"charge_id": one_of(*(call.id for call in self.stored[Charge] if call.payees))},
            earning.SetPayee: lambda: {"payee": "payee"},
            earning.PayOut: lambda: one_of({}, {"method": "credit"}, {"method": "manual", "reference": "ref"}),
            sending.SendPayout: lambda: {
                "id": (one := record(Payout)).id,
                "looked_at": now,
                "last_sent_at": one.sent_at,
            },
            sending.SendRefund: lambda: one_of(
                *({"id": r.own_id, "grant": p.grant} for p in self.stored[Payment] for r in p.refunds if r.own_id)
            ),
            earning.CancelPayout: lambda: {"id": record(Payout).id, "reason": "r"},
        }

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


WITH_KEYS = (commands.Reserve, commands.Settle, commands.ChargeNow, commands.RecordUsage, commands.Refund)
CALLS = (
    *WITH_KEYS,
    *(commands.Reserve, commands.Settle, commands.Heartbeat, commands.Release, commands.GrantCredit, commands.Resume),
)
THEMES = (
    (leases.OpenLease, leases.DrawOnLease, leases.HoldFromLease, admin.BookStoredSettle, admin.SetBudget),
    (commands.Correct, commands.ResolveReview, bills.ReconcileCall, bills.ReconcileTotal, bills.RepriceCall),
    (payments.OpenTopUp, payments.Observe, payments.Observe, payments.RefundPayment, earning.PayOut),
    (admin.GiveUp, admin.ResolveMessage, payments.Observe, payments.RecordPayment, payments.RefundPayment),
)
"""Commands that must meet often for much to happen."""
