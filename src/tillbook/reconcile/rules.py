"""Asking a person about a large correction to a call."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from tillbook.core.review_items import close_review, flag, reopen, review_id
from tillbook.db.records import TILLBOOK
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.amounts import format_usd
from tillbook.reconcile.commands import ReconcileCall
from tillbook.reconcile.records import KIND_IN_WORDS, Finding, Outcome
from tillbook.reviews.records import REVIEWS, Review, ReviewKind


def approval_id(command: ReconcileCall) -> str:
    return review_id(ReviewKind.LARGE_CORRECTION, command.charge_id, _claim(command))


def decide(account: LoadedAccount, command: ReconcileCall, finding: Finding) -> Outcome:
    """A person's answer holds for every report that says the same, whatever the limit has become."""
    if command.approval_above is None:
        return "booked"
    if answer := answer_to(account[REVIEWS].get(approval_id(command))):
        return answer
    if max(abs(finding.amount), abs(finding.cost)) <= command.approval_above:
        return "booked"
    if not command.dry_run:
        _ask(account, command, finding)
    return "waiting"


def answer_to(review: Review | None) -> Outcome | None:
    """What a person has decided, if anything."""
    if review is None or review.resolution is None or review.is_withdrawn:
        return None
    return "booked" if review.resolution == "booked" else "dismissed"


def has_later_question(account: LoadedAccount, command: ReconcileCall) -> bool:
    return any(_asked_as_of(account[REVIEWS][id]) > command.as_of for id in command.questions)


def withdraw_questions(account: LoadedAccount, command: ReconcileCall, *, is_waiting: bool) -> None:
    """Those that this report has overtaken."""
    for id in command.questions:
        if not (is_waiting and id == approval_id(command)):
            close_review(account, id, "dismissed", TILLBOOK)


def _ask(account: LoadedAccount, command: ReconcileCall, finding: Finding) -> None:
    """A report that says the same again renews the item, and reopens one that was withdrawn."""
    message = (
        f"{command.provider}'s report changes this call by {format_usd(finding.amount)} for the customer, "
        f"and by {format_usd(finding.cost)} in cost ({KIND_IN_WORDS[finding.kind]})."
    )
    proposal = msgspec.to_builtins(replace(command, questions=()))
    review = flag(
        account, ReviewKind.LARGE_CORRECTION, command.charge_id, message, proposal=proposal, version=_claim(command)
    )
    renewed = replace(review, message=message, proposal=proposal)
    if review.resolution:
        reopen(account, renewed)
    elif review.message != message or _asked_as_of(review) < command.as_of:
        account.put(renewed)


def _asked_as_of(review: Review) -> datetime:
    return msgspec.convert(review.proposal, ReconcileCall).as_of


def _claim(command: ReconcileCall) -> object:
    return command.is_orphan, command.counts, command.cost, command.model, command.service_tier
