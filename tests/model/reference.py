"""An account's commands as docs/concepts.md tells them. Each answers with the fields that the ledger must give."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tests.model.budgets import limiting
from tests.model.wallet import NEVER, Allowance, Coin, Grant, Wallet


class Refused(Exception):
    """Its argument is the error's code."""


@dataclass(eq=False)
class Call:
    """A hold, the charge that it becomes, or both."""

    placed_at: datetime
    user: str | None
    byok: bool
    reserved: int | None = None
    state: str | None = None
    ttl: timedelta | None = None
    expires_at: datetime | None = None
    closed_at: datetime | None = None
    released_at: datetime | None = None
    so_far: int | None = None
    settled_for: int | None = None
    is_stored: bool = False
    """Its settle waits in the outbox."""
    billed: int | None = None
    refunds: int = 0
    cost: int = 0
    estimated: bool = False
    coins: list[Coin] = field(default_factory=list)

    @property
    def amount(self):
        """The credit that it holds."""
        return 0 if self.byok else self.reserved

    def as_hold(self, **more):
        return {"call": self, "state": self.state, "amount": self.amount, "expires_at": self.expires_at, **more}

    def as_charge(self, **more):
        figures = {"amount": self.billed, "cost": self.cost, "refunded": self.billed - len(self.coins)}
        return {"call": self, "status": "booked", **figures, **more}


@dataclass(eq=False)
class Review:
    kind: str
    call: Call
    unbooked: int | None = None
    resolved: bool = False


class Account:
    def __init__(self, credit_limit, absorb, payments, budgets, now):
        self.budgets = budgets
        self.credit_limit, self.absorb, self.payments, self.now = credit_limit, absorb, payments, now
        self.paused = False
        self.wallet = Wallet()
        self.calls, self.reviews, self.keys, self.causes = [], [], {}, set()

    @property
    def open_holds(self):
        return [call for call in self.calls if call.state == "open"]

    @property
    def held(self):
        return sum(hold.amount for hold in self.open_holds)

    @property
    def available(self):
        return None if self.credit_limit == "unlimited" else self.wallet.balance + self.credit_limit - self.held

    def pass_time(self, until):
        while True:
            times = [hold.expires_at for hold in self.open_holds if not hold.is_stored]
            times += [grant.expires_at for grant in self.wallet.grants if grant.expires_at > self.now]
            self.now = min([*times, until])
            if (allowance := self.wallet.allowance) and allowance.renews_at == self.now:
                allowance.renewed_at = self.now
                self.wallet.start_month(self.now)
            self._tidy()
            for hold in self.open_holds:
                if hold.expires_at == self.now and not hold.is_stored:
                    self._close(hold, "expired")
                    if hold.so_far:
                        self._bill(hold, hold.so_far, estimated=True)
                    self._tidy()
            if self.now == until:
                return

    def run(self, operation, idempotency_key=None, defer=False, **content):
        earlier_content, earlier = self.keys.get((operation, idempotency_key), (None, None))
        if earlier is not None:
            if content != earlier_content:
                raise Refused("idempotency_conflict")
            if operation == "settle" and earlier["call"].is_stored:
                return self.run(operation, defer=defer, **content)
            if operation != "reserve":
                return {"replayed": True} | ({"call": earlier["call"]} if "call" in earlier else {})
            if earlier["call"].is_stored:
                raise Refused("hold_closed")
            if earlier["call"].state == "open":
                return earlier["call"].as_hold(replayed=True)
            if earlier["call"].state != "released" and earlier["call"].billed is not None:
                raise Refused("hold_closed")
        answer = {"replayed": False} | getattr(self, "store_settle" if defer else operation)(**content)
        self._tidy()
        if idempotency_key:
            self.keys[operation, idempotency_key] = content, answer
        return answer

    # Accounts and credit

    def pause(self):
        self.paused = True
        return {"paused": True}

    def resume(self):
        self.paused = False
        return {"paused": False}

    def set_credit_limit(self, credit_limit):
        self.credit_limit = credit_limit
        return {"credit_limit": credit_limit}

    def grant(self, amount, kind, expires_at=None, draw_order=0, payment_id=None):
        if payment_id in self.payments:
            if self.payments[payment_id] != (self, amount):
                raise Refused("idempotency_conflict")
            return {"amount": amount, "replayed": True}
        if payment_id:
            self.payments[payment_id] = self, amount
        self.wallet.grants.append(Grant(amount, kind, expires_at or NEVER, draw_order))
        return {"amount": amount, "balance_after": self.wallet.balance}

    def adjust(self, amount):
        if amount > 0:
            return self.grant(amount, "promotional")
        self.wallet.draw(-amount, self.now)
        return {"amount": amount, "balance_after": self.wallet.balance}

    def set_allowance(self, amount, rollover_cap, timezone):
        if allowance := self.wallet.allowance:
            allowance.amount, allowance.rollover_cap = amount, rollover_cap
        else:
            self.wallet.allowance = Allowance(amount, rollover_cap, timezone, self.now)
            self.wallet.start_month(self.now)
        return {"amount": amount, "renews_at": self.wallet.allowance.renews_at}

    def end_allowance(self):
        if not self.wallet.allowance:
            raise Refused("not_found")
        self.wallet.allowance = None
        return {}

    # Calls

    def reserve(self, amount, ttl, user=None, byok=False, priority="normal"):
        ttl = timedelta(seconds=ttl)
        self._admit(hold := Call(self.now, user, byok, amount, "open", ttl, self.now + ttl), amount, priority)
        self.calls.append(hold)
        return hold.as_hold()

    def heartbeat(self, call, amount_so_far, grow_to):
        if call.state != "open" or call.is_stored:
            raise Refused("hold_closed")
        call.expires_at = self.now + call.ttl
        if amount_so_far is not None:
            call.so_far = max(amount_so_far, call.so_far or 0)
        if grow_to is not None and grow_to > call.reserved:
            try:
                self._admit(call, grow_to - call.reserved)
            except Refused as refusal:
                return call.as_hold(grow_refused=refusal.args[0])
            call.reserved = grow_to
        return call.as_hold(grow_refused=None)

    def settle(self, call, amount):
        if call.state == "released":
            self._flag("settle_after_release", call, amount)
            raise Refused("hold_closed")
        if call.state == "settled" or call.is_stored:
            if amount != call.settled_for:
                raise Refused("hold_closed")
            self.book_stored(call)
            return call.as_charge(replayed=True)
        call.settled_for = amount
        self._close(call, "settled")
        return self._bill(call, amount)

    def store_settle(self, call, amount):
        if call.state in ("released", "settled") or (call.is_stored and amount != call.settled_for):
            return self.settle(call, amount)
        replayed, call.is_stored, call.settled_for = call.is_stored, True, amount
        return {"call": call, "status": "pending", "amount": self._price(call, amount), "replayed": replayed}

    def book_stored(self, call):
        if call.is_stored:
            call.is_stored = False
            self.settle(call, call.settled_for)
        return {}

    def release(self, call):
        if call.state == "released":
            return call.as_hold(replayed=True)
        if call.state == "settled" or call.is_stored or (call.billed is not None and not call.estimated):
            self._flag("release_after_charge", call)
            return call.as_hold()
        self._close(call, "released")
        call.released_at = self.now
        if call.billed is not None:
            self._bill(call, 0)
        return call.as_hold()

    def charge(self, amount, user, byok, priority):
        self._admit(Call(self.now, user, byok), amount, priority)
        return self.record(amount, user, byok)

    def record(self, amount, user=None, byok=False):
        self.calls.append(call := Call(self.now, user, byok))
        return self._bill(call, amount)

    # Corrections

    def refund(self, call, amount):
        if call.billed is None:
            raise Refused("not_found")
        amount = amount or len(call.coins)
        if not 0 < amount <= len(call.coins):
            raise Refused("invalid_request")
        call.refunds += amount
        self._mend(call, "release_after_charge")
        self.wallet.undo(call.coins, amount, self.now)
        return {"amount": amount, "balance_after": self.wallet.balance}

    def correct(self, call, amount, estimated):
        self.book_stored(call)
        if call.state in ("open", "released"):
            self._close(call, "expired")
        self._mend(call, "release_after_charge", "settle_after_release")
        return self._bill(call, amount, estimated)

    def resolve_review(self, review, book):
        if book and review.unbooked is None:
            raise Refused("invalid_request")
        review.resolved = True
        if book:
            self.book_stored(review.call)
            review.call.settled_for = review.unbooked
            self._close(review.call, "settled")
            self._bill(review.call, review.unbooked)
            self._mend(review.call, "settle_after_release")
        return {}

    def _admit(self, call, amount, priority="normal"):
        if self.paused:
            raise Refused("account_paused")
        needs_credit = self.available is not None and not call.byok
        limits = [("insufficient_credit", self.available, self.held)] if needs_credit else []
        budgets = [(b.limit, *b.use(call.placed_at, call.user)) for b in limiting(self.budgets.values(), self, call)]
        limits += [("budget_exceeded", limit - spent - held, held) for limit, spent, held in budgets]
        final = [code for code, left, held in limits if amount > left + held]
        for code in final + [code for code, left, _ in limits if amount > left]:
            raise Refused(code)
        if priority == "low" and any(10 * (spent + held + amount) > 9 * limit for limit, spent, held in budgets):
            raise Refused("throttled")

    def _close(self, hold, state):
        hold.state, hold.closed_at = state, hold.closed_at or self.now

    def _price(self, call, used):
        return 0 if call.byok else min(used, call.amount) if self.absorb and call.state else used

    def _bill(self, call, used, estimated=False):
        total, call.cost = self._price(call, used), used if call.byok else 0
        to_pay = max(0, total - call.refunds)
        call.coins += self.wallet.draw(max(0, to_pay - len(call.coins)), call.placed_at if call.state else self.now)
        self.wallet.undo(call.coins, len(call.coins) - to_pay, self.now)
        call.billed, call.estimated = total, estimated
        return call.as_charge(estimated=estimated)

    def _flag(self, kind, call, unbooked=None):
        """Usage for a call that has been billed and released is a new cause after each release."""
        cause = kind, call, unbooked, call.released_at if unbooked is not None and call.billed is not None else None
        if cause not in self.causes:
            self.causes.add(cause)
            self.reviews.append(Review(kind, call, unbooked))

    def _mend(self, call, *kinds):
        for review in self.reviews:
            review.resolved |= review.call is call and review.kind in kinds

    def _tidy(self):
        self.wallet.tidy(self.now, self.open_holds)
