"""What reconciliation, repricing and discounts need in a book."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from tillbook.core.calls.records.calls import CHARGES, HOLDS, REPORTED_CHARGE, hold_id_of
from tillbook.core.calls.records.rollups import PROVIDER_SPEND
from tillbook.db.table import Needs
from tillbook.engine.commands import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import CORRECTED_RESPONSES, RECEIPTS
from tillbook.reconcile import commands as bill_commands
from tillbook.reconcile.records import VARIANCES
from tillbook.reconcile.rules import approval_id
from tillbook.reviews.operations import proposed_correction
from tillbook.reviews.records import REVIEWS, REVIEWS_ABOUT


def of_command(command: Command[Any]) -> Needs:
    match command:
        case bill_commands.ReconcileCall():
            yield HOLDS.by_key(command.account, hold_id_of(command.charge_id))
            yield CHARGES.by_key(command.account, command.charge_id)
            yield REVIEWS_ABOUT(command.account, command.charge_id)
            for review in (approval_id(command), *command.questions):
                yield REVIEWS.by_key(command.account, review)
            yield CORRECTED_RESPONSES(command.account, command.provider_request_id or "")
        case bill_commands.ReconcileTotal():
            yield VARIANCES.by_key(command.account, command.variance_id)
        case bill_commands.RepriceCall():
            yield CHARGES.by_key(command.account, command.charge_id)
        case bill_commands.OpenBalance():
            yield RECEIPTS.by_key(*command.receipt)


def of_records(account: LoadedAccount) -> Needs:
    for review in account.loaded(REVIEWS):
        if correction := proposed_correction(review):
            yield from of_command(correction)
        if call := review.unbooked:
            yield REVIEWS_ABOUT(review.account, call.id)
            if call.provider_request_id:
                yield REPORTED_CHARGE(review.account, call.provider_request_id, call.digest)
    for variance in account.loaded(VARIANCES):
        if variance.review_id:
            yield REVIEWS.by_key(variance.account, variance.review_id)


def of_discounts(account: LoadedAccount, times: Iterable[datetime]) -> Needs:
    providers = {provider for prices in account.context.price_books.values() for provider in prices.tiered_providers}
    for month in {f"{time:%Y-%m}" for time in times}:
        for provider in providers:
            yield PROVIDER_SPEND.by_key(month, provider)
