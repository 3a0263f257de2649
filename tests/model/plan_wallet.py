"""What a subscriber has paid, and the credit that it bought. Amounts are exact fractions, so nothing is rounded."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction

SECOND, REISSUED_FOR = timedelta(seconds=1), timedelta(days=30)


def part_after(moment, start, end):
    return 0 if moment >= end else Fraction((end - max(start, moment)) // SECOND, (end - start) // SECOND)


def shares(amount, weights):
    total = sum(weights)
    return [Fraction(amount) * weight / total if total else Fraction(amount, len(weights)) for weight in weights]


@dataclass(eq=False)
class Month:
    """What one payment buys for one month, and what became of it."""

    start: datetime
    end: datetime
    price: Fraction
    credit: Fraction
    has_begun: bool = False
    forgone: Fraction = 0
    worth: Fraction = 0
    """What a creator earns from one unit of its credit."""
    expired: Fraction = 0
    taken: Fraction = 0
    waived: Fraction = 0
    owed: Fraction = 0
    """A reversal takes what is left, waives what expired, and is owed what was spent."""

    @property
    def reversed(self):
        return self.taken + self.waived + self.owed


@dataclass(eq=False)
class Payment:
    amount: int
    reversals: dict = field(default_factory=dict)
    months: list = field(default_factory=list)
    credit_ahead: Fraction = 0
    paid_ahead: Fraction = 0
    """What was spent from time that then counted toward another period, and what it had cost."""

    @property
    def kept(self):
        return max(0, self.amount - sum(self.reversals.values()))

    @property
    def spare(self):
        """It is below zero once reversals have reached what the payment bought."""
        return self.kept - sum(month.price for month in self.months)

    @property
    def reversed_share(self):
        """Prepaid money counts as used if its credit was spent ahead."""
        begun, bought = sum(m.price for m in self.months if m.has_begun), sum(m.price for m in self.months)
        used = min(self.amount, max(bought, begun + self.paid_ahead))
        return 1 - Fraction(self.kept) / used if self.kept < used else 0

    def unused(self, moment):
        return max(0, self.spare + sum(m.price * part_after(moment, m.start, m.end) for m in self.months))


@dataclass(eq=False)
class Lot:
    """Credit that can be spent. It is promotional unless it has a month."""

    left: Fraction
    expires: datetime
    month: Month | None = None
    is_reissued: bool = False


class PlanWallet:
    def __init__(self, now):
        self.now, self.payments, self.lots = now, {}, []
        self.topped_up = self.earned = 0

    @property
    def prepaid(self):
        return sum(max(0, payment.spare) for payment in self.payments.values())

    @property
    def cash(self):
        """Top-ups, less what is owed for reversed credit that was spent."""
        return self.topped_up - sum(month.owed for payment in self.payments.values() for month in payment.months)

    def unused(self, moment):
        return sum(payment.unused(moment) for payment in self.payments.values())

    def spend(self, amount):
        for lot in sorted(self.lots, key=lambda lot: lot.expires):
            part = min(amount, lot.left)
            lot.left, amount = lot.left - part, amount - part
            self.earned += part * lot.month.worth if lot.month and not lot.is_reissued else 0
        self.topped_up, self.earned = self.topped_up - amount, self.earned + amount

    def buy(self, months, price, new=None):
        """Pay for (start, end, credit)s with a new payment, and then with what is prepaid, oldest first."""
        funds = {new: new.amount} if new else {}
        for payment in self.payments.values():
            if payment is not new and (part := min(payment.spare, price - sum(funds.values()))) > 0:
                funds[payment] = part
        for (payment, amount), share in zip(funds.items(), shares(1, list(funds.values())), strict=True):
            prices = shares(amount, [credit for _, _, credit in months])
            for (start, end, credit), cost in zip(months, prices, strict=True):
                payment.months.append(Month(start, end, cost, credit * share))

    def grant_due(self):
        for payment in self.payments.values():
            for month in payment.months:
                if not month.has_begun and month.start <= self.now:
                    month.forgone = min(month.credit, payment.credit_ahead)
                    payment.credit_ahead -= month.forgone
                    payment.paid_ahead -= (used_up := min(month.price, payment.paid_ahead))
                    month.has_begun, month.credit = True, month.credit - month.forgone
                    month.worth = month.credit and min(1, (month.price - used_up) / month.credit)
                    month.taken = month.credit * payment.reversed_share
                    self.lots.append(Lot(month.credit - month.taken, month.end, month))

    def expire(self, room, until):
        """Roll over as much as there is room for, and let the rest go."""
        for lot in [lot for lot in self.lots if lot.expires <= self.now]:
            self.lots.remove(lot)
            carried, month = 0 if lot.is_reissued else min(room, lot.left), None
            room -= carried
            if lot.month:
                lot.month.credit -= carried
                lot.month.expired += lot.left - carried
                month = Month(self.now, until, 0, carried, has_begun=True, worth=lot.month.worth)
            if carried:
                self.lots.append(Lot(carried, until, month))
                for payment in self.payments.values():
                    payment.months += [month] if lot.month in payment.months else []

    def cut(self, moment, *, keeps_the_month=False):
        """The paid time ends. Its price is prepaid again, and its credit goes, or else comes out of later months."""
        for payment in self.payments.values():
            counts = payment.unused(moment) and not keeps_the_month
            payment.months = [month for month in payment.months if month.has_begun]
            running = [month for month in payment.months if counts and month.price and month.end > moment]
            unused = [(month, part_after(moment, month.start, month.end), month.price) for month in running]
            for month, part, price in unused:
                month.price, month.end = price * (1 - part), moment
            self.follow(payment)
            for month, part, price in unused:
                credit = (month.credit + month.forgone) * part
                month.credit -= (withdrawn := self._take_left(month, credit))
                if withdrawn < credit:
                    payment.credit_ahead += credit - withdrawn
                    payment.paid_ahead += price * part - withdrawn * month.worth
            self.follow(payment)

    def follow(self, payment):
        """Reverse the same share of all that a payment has granted as has gone back of its price."""
        granted = [month for month in payment.months if month.has_begun]
        more = sum(month.credit * payment.reversed_share - month.reversed for month in granted)
        if more > 0:
            self._reverse(granted, more)
        elif more < 0:
            self._restore(granted, -more)

    def _reverse(self, months, amount):
        spent = []
        for month, share in zip(months, shares(amount, [m.credit - m.reversed for m in months]), strict=True):
            month.taken += (taken := self._take_left(month, share))
            month.waived += (waived := min(share - taken, month.expired - month.waived))
            spent.append(share - taken - waived)
        left = [sum(lot.left for lot in self.lots if lot.month is month) for month in months]
        covered = min(sum(left), sum(spent))
        for month, cover, owed in zip(months, shares(covered, left), shares(sum(spent) - covered, spent), strict=True):
            month.taken += self._take_left(month, cover)
            month.owed += owed

    def _restore(self, months, amount):
        forgiven = min(amount, sum(month.owed for month in months))
        rest = shares(amount - forgiven, [month.taken + month.waived for month in months])
        for month, owed, share in zip(months, shares(forgiven, [m.owed for m in months]), rest, strict=True):
            back = share - min(share, month.waived)
            month.owed, month.waived, month.taken = month.owed - owed, month.waived - share + back, month.taken - back
            if own := [lot for lot in self.lots if lot.month is month and not lot.is_reissued]:
                own[0].left += back
            else:
                self.lots.append(Lot(back, self.now + REISSUED_FOR, month, is_reissued=True))

    def _take_left(self, month, most):
        taken = 0
        for lot in self.lots:
            if lot.month is month:
                part = min(most - taken, lot.left)
                lot.left, taken = lot.left - part, taken + part
        return taken
