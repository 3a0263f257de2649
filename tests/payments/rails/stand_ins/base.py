"""What the stand-ins of all rails share: a server on loopback, its faults, and the story that a test can tell."""

from contextlib import contextmanager
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.responses import Response

from tests.servers import in_thread


class Webhook(NamedTuple):
    """Signed as the provider signs it. It is up to the test when, where and how often it is sent."""

    headers: dict
    body: bytes


class Paying(NamedTuple):
    payment_id: str
    webhooks: list


class Reversing(NamedTuple):
    id: str
    """Of the refund or the dispute."""
    webhooks: list


class StandIn:
    """A subclass gives `name`, `routes()` and `settings()`, and as much of the story as its provider knows.

    Amounts are minor units as Tillbook counts them. A story changes the provider's state, so that asking it tells
    the same as its webhooks do. A provider without webhooks has none of the stories marked with a star.

        pay(top_up, *, local_amount=None) -> Paying     the customer pays: the right amount, unless one is given
        asked(top_up) -> (int, str)                     the amount and currency that the customer is shown
        abandon(top_up) -> [Webhook]                    the checkout expires unpaid
      * pay_in(top_up, currency) -> Paying              the right number, in another currency
      * pay_elsewhere(reference=None) -> Paying         $25.00 comes by no checkout of ours; it may name a top-up
      * unknown_event() -> Webhook
      * forge(webhook) -> Webhook                       the same event, signed with another secret or key
      * without_secret() -> dict                        the settings, with nothing to verify webhooks by
      * refund(payment_id, local_amount) -> Reversing   made in the provider's dashboard
      * fail_refund(refund_id) -> [Webhook]
      * dispute(payment_id) -> Reversing
      * win(dispute_id), lose(dispute_id) -> [Webhook]
      * refunds(payment_id) -> [Reversing]              all that were made, also those by the API, oldest first
      * rejects_refunds = True                          the API turns them down for good
    """

    name = ""
    url = ""

    def __init__(self):
        self.requests = []
        """The method and path of each, in order."""
        self.violations = []
        """Where a request or an answer broke the published spec. `running` fails if any is left."""
        self.is_down = False
        self.before = self.after = lambda method, path: None
        """Called around each request's work. If one answers a status, that is what the caller gets."""

    def reset(self):
        """As new, at the same address, which is quicker than a new server."""
        url = self.url
        vars(self).clear()
        self.__init__()
        self.url = url

    def routes(self):
        raise NotImplementedError

    def settings(self):
        """Its `[rails.NAME]`, with every address pointing here."""
        raise NotImplementedError

    def lose_next_answer(self, method, path_part):
        """The next such request is carried out, and answered with a gateway's timeout."""

        def once(seen_method, path):
            if seen_method == method and path_part in path:
                self.after = lambda method, path: None
                return 504
            return None

        self.after = once

    @contextmanager
    def running(self):
        inner = Starlette(routes=self.routes())

        async def app(scope, receive, send):
            if scope["type"] != "http":
                return await inner(scope, receive, send)
            self.requests.append(request := (scope["method"], scope["path"]))
            messages = []

            async def keep(message):
                messages.append(message)

            if not (status := 503 if self.is_down else self.before(*request)):
                try:
                    await inner(scope, receive, keep)
                except Exception as error:
                    self.violations.append(f"{request}: {error!r}")
                status = self.after(*request)
            if status:
                return await Response(status_code=status)(scope, receive, send)
            for message in messages:
                await send(message)
            return None

        with in_thread(app) as self.url:
            yield self
        assert self.violations == []
