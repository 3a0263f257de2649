"""The life of one subscription, as the docs promise it. There is always a default plan, named "free"."""

from dataclasses import dataclass, replace
from datetime import timedelta

from tests.model.plan_wallet import Lot, Payment, PlanWallet, part_after
from tests.model.reference import Refused

CENT, ROUNDING = 10_000, 200
"""The ledger rounds each share to a micro-dollar, so its figures may differ from the model's by this much."""
QUOTE_LASTS = timedelta(hours=23)


@dataclass(frozen=True)
class Terms:
    plan: str
    version: int
    price: int
    credit: int
    months: int
    seats: int = 1

    @property
    def total(self):
        return self.price * self.seats

    @property
    def monthly_credit(self):
        return self.credit * self.seats

    def is_dearer_than(self, other):
        return self.total * other.months > other.total * self.months


@dataclass
class Plan:
    terms: Terms
    per_seat: bool = False
    rollover_cap: int = 0
    trial_days: int = 0
    grace_days: int = 7
    moved_to: Terms | None = None


def months_after(day, months):
    """The same day of a later month, or that month's last."""
    year, month = divmod(day.month - 1 + months, 12)
    first = day.replace(year=day.year + year, month=month + 1, day=1)
    return max(date for days in range(day.day) if (date := first + timedelta(days=days)).month == first.month)


class Subscriber(PlanWallet):
    def __init__(self, plans, now):
        super().__init__(now)
        self.plans, self.had_trial, self.free_month = plans, False, None
        self.asked = 0
        """What the ledger asked for. It only decides an amount that lies on the edge between two cents."""
        self._leave()

    def turn(self, month):
        return months_after(self.anchor, month)

    @property
    def period_end(self):
        return self.turn(self.last)

    @property
    def month_end(self):
        return self.turn(self.month + 1)

    @property
    def is_paid(self):
        return self.state == "active" and self.terms.price > 0

    @property
    def amount_due(self):
        if self.quote:
            return self.quote["due"]
        return self._cents(self.terms.total - self.prepaid) if self.state == "past_due" else None

    def change(self, plan, seats, payment_id):
        terms = self.terms if plan == self.terms.plan else self.plans[plan].terms
        terms = replace(terms, seats=seats or (self.terms.seats if self.plans[plan].per_seat else 1))
        if self.quote and (quoted := self.quote["terms"]).plan == plan and seats in (None, quoted.seats):
            terms = quoted
        at = self.quote["at"] if self.quote and self.quote["terms"] == terms else self.now
        kind, due = self._price(terms, at, payment_id)
        if payment_id and not due:
            raise Refused("invalid_request")
        if due and not payment_id:
            expires = min(at + QUOTE_LASTS, self.month_end) if self.is_paid else at + QUOTE_LASTS
            self.quote = {"terms": terms, "at": at, "due": due, "expires": expires}
            return
        self.quote, payment = None, self._receive(payment_id, due)
        if kind == "same":
            self.resume()
        elif kind == "downgrade":
            self.next, self.is_canceled = terms, False
        elif kind == "upgrade":
            added = max(0, terms.monthly_credit - self.most_credit) if due else 0
            self.most_credit = max(self.most_credit, terms.monthly_credit)
            spans = [(self.turn(month), self.turn(month + 1)) for month in range(self.month, self.last)]
            self.buy([(max(at, a), b, added * part_after(at, a, b)) for a, b in spans], due, payment)
            self.terms, self.next, self.is_canceled = terms, None, False
        elif kind == "trial":
            self._enter(terms, "trialing", self.now + timedelta(days=self.plans[plan].trial_days), -1)
            self.had_trial, self.last = True, 0
            self.lots.append(Lot(terms.credit, self.period_end))
        elif terms.price:
            self._enter(terms, "past_due", self.now)
            self._pay_period(payment)
        else:
            self._start_free(terms)
        self.pass_time(self.now)

    def renew(self, payment_id):
        if self.state == "past_due":
            self._pay_period(self._receive(payment_id, self._cents(self.terms.total - self.prepaid)))
        elif (terms := self._following()).price:
            self._receive(payment_id, terms.total)
            self.next, self.renewed_on, self.is_canceled = terms, terms, False
        else:
            raise Refused("invalid_request")
        self.pass_time(self.now)

    def cancel(self, now):
        if self.terms.plan == "free" and not self.quote:
            raise Refused("invalid_request")
        self.quote = None
        if self.terms.plan != "free":
            self.is_canceled = True
            if now or self.state == "past_due":
                self._leave()
        self.pass_time(self.now)

    def resume(self):
        self.quote = None
        if self.is_canceled or self.next != self.terms:
            self.is_canceled, self.next = False, None

    def reverse(self, payment_id, id, amount):
        self.payments[payment_id].reversals[id] = amount
        self.follow(self.payments[payment_id])
        self.pass_time(self.now)

    def pass_time(self, until):
        while True:
            if self.state == "past_due" and not self._cents(self.terms.total - self.prepaid):
                self._pay_period(None)
            self._grant()
            ends = [self.month_end, self.grace_until, self.quote and self.quote["expires"]]
            self.now = min(filter(None, [*ends, *(lot.expires for lot in self.lots)]))
            if self.now > until:
                self.now = until
                return
            if self.quote and self.quote["expires"] <= self.now:
                self.quote = None
            trial_ends = self.state == "trialing"
            if self.now == self.grace_until:
                self._leave()
            elif self.now == self.month_end:
                self._turn_month()
            rolls_over = self.turn(self.month) == self.now and not trial_ends
            self.expire(self.plans[self.terms.plan].rollover_cap * self.terms.seats * rolls_over, self.month_end)

    def _price(self, terms, at, payment_id):
        now = self.terms
        if terms == now and (self.state == "active" or not payment_id):
            return "same", 0
        if not terms.price:
            return "downgrade" if self.is_paid or self.state == "trialing" else "start", 0
        if self.is_paid and terms.months <= now.months and not terms.is_dearer_than(now):
            return "downgrade", 0
        if self.is_paid and terms.months == now.months:
            left = part_after(at, self.turn(self.last - now.months), self.period_end)
            return "upgrade", self._cents((terms.total - now.total) * left)
        if self.plans[terms.plan].trial_days and not (self.had_trial or payment_id or now.price):
            return "trial", 0
        return "start", self._cents(terms.total - self.unused(at))

    def _cents(self, amount):
        """Rounded down."""
        low, high = (max(0, amount + error) // CENT * CENT for error in (-ROUNDING, ROUNDING))
        return low if self.asked == low and amount % CENT else high

    def _receive(self, payment_id, amount):
        return payment_id and self.payments.setdefault(payment_id, Payment(amount))

    def _following(self):
        terms = self.next or self.terms
        moved = self.plans[terms.plan].moved_to
        is_moved = moved and moved.version > terms.version and terms != self.renewed_on
        return replace(moved, seats=terms.seats) if is_moved else terms

    def _turn_month(self):
        before, terms = self.terms, self._following()
        start = (self.anchor, self.last) if terms.months == before.months else (self.now, 0)
        if self.month + 1 < self.last:
            self.month += 1
        elif terms.price and not self._cents(terms.total - self.prepaid):
            is_canceled = self.is_canceled
            self._enter(terms, "past_due", *start)
            self._pay_period(None)
            self.is_canceled = is_canceled
        elif self.is_canceled:
            self._leave()
        elif terms.price:
            self._enter(terms, "past_due", *start)
            self.grace_until = self.now + timedelta(days=self.plans[terms.plan].grace_days)
        elif before.price or terms.plan != before.plan:
            self._start_free(terms)
        else:
            self._enter(terms, "active", *start)

    def _enter(self, terms, state, anchor, month=0):
        self.terms, self.state, self.anchor, self.month, self.last = terms, state, anchor, month, month + terms.months
        self.next, self.is_canceled, self.grace_until = None, False, None
        self.most_credit, self.renewed_on = terms.monthly_credit, None

    def _pay_period(self, payment):
        self.cut(self.turn(self.month))
        spans = [(self.turn(month), self.turn(month + 1)) for month in range(self.month, self.last)]
        self.buy([(*span, self.terms.monthly_credit) for span in spans], self.terms.total, payment)
        self._enter(self.terms, "active", self.anchor, self.month)
        self.quote = None

    def _leave(self):
        self.cut(self.now, keeps_the_month=True)
        self.quote = None
        self._start_free(self.plans["free"].terms)

    def _start_free(self, terms):
        self._enter(terms, "active", *(self.free_month if self._has_had_free_credit() else (self.now, 0)))

    def _has_had_free_credit(self):
        return self.free_month and self.now < months_after(self.free_month[0], self.free_month[1] + 1)

    def _grant(self):
        self.grant_due()
        if self.state == "active" and not self.terms.price and not self._has_had_free_credit():
            self.free_month = self.anchor, self.month
            self.lots.append(Lot(self.terms.monthly_credit, self.month_end))
