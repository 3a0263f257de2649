"""Closing a review item from a background job."""

from tillbook.core.reviews.rules import close_review
from tillbook.engine import Command, LoadedAccount, Needs
from tillbook.fields import Name
from tillbook.reviews.records import REVIEWS, Resolution


class MendReview(Command[None], kw_only=True, tag="mend_review"):
    """Close an item whose cause a job has found to be gone."""

    review_id: Name
    resolution: Resolution = "mended"

    def needs(self, account: LoadedAccount) -> Needs:
        yield REVIEWS.by_key(account.id, self.review_id)

    def apply(self, account: LoadedAccount) -> None:
        close_review(account, self.review_id, self.resolution, self.actor)
