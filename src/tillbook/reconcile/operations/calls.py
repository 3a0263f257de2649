"""Billing one call as its provider reports it."""

from msgspec.structs import replace

from tillbook.core.calls.needs import of_call
from tillbook.core.calls.records.calls import CHARGES, HOLDS, WITHDRAWN, Charge, HoldState, hold_id_of
from tillbook.core.calls.rules.billing import with_terms
from tillbook.core.calls.rules.corrections import bill_correction
from tillbook.core.calls.rules.holds import call_of
from tillbook.core.journal.records import EntryKind
from tillbook.core.reviews.rules import mend
from tillbook.db.records import TILLBOOK
from tillbook.engine import LoadedAccount, Needs, Spec
from tillbook.engine.records import CORRECTED_RESPONSES
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used, requested_model
from tillbook.reconcile.records import AGREEMENTS, RECONCILIATION, Finding
from tillbook.reconcile.rules.calls import (
    CallReport,
    agrees,
    approval_id,
    decide,
    is_overtaken,
    kind_of_difference,
    priced_as_reported,
    usage_as_reported,
    withdraw_questions,
)
from tillbook.reconcile.rules.corrections import finding_of, side_of
from tillbook.reviews.records import MAYBE_OVERCHARGED, REVIEWS, REVIEWS_ABOUT, ReviewKind


class ReconcileCall(CallReport, kw_only=True, tag="reconcile_call"):
    """Bill a call as its provider reports it. The fields are those of `CallReport`, which the rules read."""

    spec = Spec(corrects_calls=True)

    def needs(self, account: LoadedAccount) -> Needs:
        yield from of_call(account.id, self.charge_id)
        yield AGREEMENTS.by_key(self.charge_id)
        yield REVIEWS_ABOUT(account.id, self.charge_id)
        for review in (approval_id(self), *self.questions):
            yield REVIEWS.by_key(account.id, review)
        yield CORRECTED_RESPONSES(account.id, self.provider_request_id or "")

    def apply(self, account: LoadedAccount) -> Finding | None:
        """Correct the call once for each report, and never undo a later report. A call under way is left alone."""
        hold, standing = account[HOLDS].get(hold_id_of(self.charge_id)), account[CHARGES].get(self.charge_id)
        if hold and (hold.settling or hold.state is HoldState.OPEN):
            return None
        if (hold and hold.state is HoldState.RELEASED) or (standing and standing.digest == WITHDRAWN):
            about, note = self.charge_id, "Its hold was released."
            return Finding(kind="unseen", outcome="reported", about=about, account=self.account, note=note)
        if is_overtaken(account, self, standing):
            return None
        report = self
        if self.cost_may_be_a_fee and standing and (self.cost or 0) < (standing.reported_cost or 0):
            report = replace(self, cost=None)
        before = standing or self._unsettled_call(account)
        if report.is_orphan:
            used, call = Used(), replace(before, amount=0, cost=0, absorbed=0, usage=None, lines=(), estimated=False)
        elif standing and agrees(standing, report):
            used, call = Used(), standing
        else:
            used = usage_as_reported(before, report)
            terms = before
            if hold and not standing:
                terms = with_terms(account, before, used, hold.markups, hold.alternatives)
            call = priced_as_reported(account, terms, used, report, is_billed=standing is not None)
            if hold and hold.model and hold.alternatives and not standing:
                prices, held = account.context.price_books[hold.price_book], (hold.model, *hold.alternatives)
                call = replace(call, requested_model=requested_model(prices, used, held, call.model))

        finding = None
        if kind := kind_of_difference(standing, call, report):
            finding = finding_of(kind, before, call)
            finding = replace(
                finding, ours=standing and side_of(standing), theirs=None if report.is_orphan else side_of(call)
            )
            finding = replace(finding, outcome=decide(account, report, finding))
        if report.dry_run:
            return finding
        withdraw_questions(account, report, is_waiting=finding is not None and finding.outcome == "waiting")
        if finding and finding.outcome == "booked":
            assert (call.id, call.account) == (self.charge_id, account.id)
            call = replace(call, reconciled_at=report.as_of)
            bill_correction(account, call, used, report, RECONCILIATION, EntryKind.ADJUSTMENT)
            # A report says what a call used. It does not say whether the customer got the answer.
            answered = (ReviewKind.NEVER_SETTLED,) if call.amount else MAYBE_OVERCHARGED
            mend(account, call.id, *answered, by=report.actor or TILLBOOK)
        elif not finding and standing and (standing.reconciled_at or report.questions):
            # Reports have disagreed about this call, so note that this one is the latest.
            account.put(replace(standing, reconciled_at=report.as_of))
        return finding

    def _unsettled_call(self, account: LoadedAccount) -> Charge:
        """Return the hold's call. Of several candidates, the reporting provider's own is the one that served it."""
        hold = account[HOLDS].find(hold_id_of(self.charge_id))
        own = (model for model in hold.models if provider_of(model) == self.provider)
        return replace(call_of(account, hold), model=next(own, hold.model))
