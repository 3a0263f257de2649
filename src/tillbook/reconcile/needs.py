"""What reconciliation, repricing and discounts need in a book."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from tillbook.core.calls.records.calls import hold_id_of
from tillbook.db.need import Need, Needs
from tillbook.engine.commands import Command
from tillbook.engine.loaded import Book
from tillbook.reconcile import commands as bill_commands
from tillbook.reconcile.rules import approval_id
from tillbook.reviews.operations import proposed_correction


def of_command(command: Command[Any]) -> Needs:
    match command:
        case bill_commands.ReconcileCall():
            yield Need.HOLD, (command.account, hold_id_of(command.charge_id))
            yield Need.CHARGE, (command.account, command.charge_id)
            yield Need.REVIEWS_ABOUT, (command.account, command.charge_id)
            for review in (approval_id(command), *command.questions):
                yield Need.REVIEW, (command.account, review)
            yield Need.CORRECTIONS, (command.account, command.provider_request_id or "")
        case bill_commands.ReconcileTotal():
            yield Need.VARIANCE, (command.variance_id,)
        case bill_commands.RepriceCall():
            yield Need.CHARGE, (command.account, command.charge_id)
        case bill_commands.OpenBalance():
            yield Need.RECEIPT, command.receipt


def of_records(book: Book) -> Needs:
    for review in book.reviews.loaded():
        if correction := proposed_correction(review):
            yield from of_command(correction)
        if call := review.unbooked:
            yield Need.REVIEWS_ABOUT, (review.account, call.id)
            if call.provider_request_id:
                yield Need.REPORTED_CHARGE, (review.account, call.provider_request_id, call.digest)
    for variance in book.variances.loaded():
        if variance.review_id:
            yield Need.REVIEW, (variance.account, variance.review_id)


def of_discounts(book: Book, times: Iterable[datetime]) -> Needs:
    providers = {provider for prices in book.world.price_books.values() for provider in prices.tiered_providers}
    for month in {f"{time:%Y-%m}" for time in times}:
        for provider in providers:
            yield Need.PROVIDER_SPEND, (month, provider)
