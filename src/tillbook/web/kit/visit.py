"""A single request by someone who is signed in."""

import hmac
import secrets
from base64 import urlsafe_b64encode
from datetime import UTC, date, timedelta
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tillbook.access.keyring import hash_of
from tillbook.access.operations.keys import CreateKey
from tillbook.access.records.keys import Key
from tillbook.access.records.sign_ins import SignIn
from tillbook.backends.arguments import identifier
from tillbook.backends.embedded import Embedded
from tillbook.core.accounts.catching_up import current_account
from tillbook.core.accounts.records import AccountState
from tillbook.engine import Operation, Result
from tillbook.errors import Forbidden, InvalidRequest
from tillbook.money.amounts import usd
from tillbook.web.kit.rendering import Renderer
from tillbook.web.queries import PageQueries
from tillbook.web.wire import path_text

PERIODS = (7, 30, 90)


class Visit:
    def __init__(
        self, ledger: Embedded, render: Renderer, request: Request, secret: str, sign_in: SignIn, token: Key | None
    ) -> None:
        self.ledger, self.request, self.sign_in, self.token = ledger, request, sign_in, token
        self._render, self._secret = render, secret
        self.queries = PageQueries(ledger.database)
        self.now = ledger.now()
        self.csrf = self._derived("csrf")
        self.form: dict[str, str] = {}
        self.sections: set[str] = set()
        self.can_write = bool(sign_in.account or (token and token.role == "admin"))

    @property
    def account(self) -> str:
        """The account that is signed in to the portal. A missing one must never pass for the service's empty id."""
        assert self.sign_in.account
        return self.sign_in.account

    @property
    def actor(self) -> str | None:
        return self.token.name if self.token and not self.sign_in.account else "portal"

    def page(self, template: str, status: int = 200, /, **context: object) -> Response:
        return self._render(template, status, visit=self, **context)

    def check_can_write(self) -> None:
        if not self.can_write:
            raise Forbidden("You are signed in with a read-only token.")

    def new_key(self) -> str:
        """Return an idempotency key for a form that is being shown, so that sending the form twice books once."""
        return f"form:{secrets.token_urlsafe(16)}"

    async def run(self, kind: type[Operation[Result]], /, **arguments: Any) -> Result:
        """Run an operation as the API would, under the form's idempotency key."""
        return await self.ledger.call(kind, idempotency_key=self._key(), actor=self.actor, **arguments)

    async def create_key(self, account: str, title: str, back: str) -> Response:
        """Create a key and show its secret. The secret is derived from the form, so a second click shows it too."""
        secret = f"tbk_{self._derived(f'key {account} {self._key()}')}"
        await self.run(CreateKey, account=account, name=self.form.get("name") or None, secret_hash=hash_of(secret))
        text = "Copy it now. It is not stored, and cannot be shown later."
        return self.page("message.html", title=title, text=text, secret=secret, onward=("Done", back))

    def id(self) -> str:
        """Return the id in the path. A link may put `~` before it, because a browser would take `..` for a folder."""
        return identifier(path_text(self.request, "id").removeprefix("~"), "id")

    async def named_account(self) -> AccountState:
        """Load the account whose id is in the path."""
        return await current_account(self.ledger.services, self.id())

    def typed(self, *names: str) -> dict[str, str | None]:
        return {name: self.form.get(name) for name in names}

    def dollars(self, name: str, least: int = 1) -> int | None:
        """Read an optional amount. The check is made here because a command's refusal speaks of micro-dollars."""
        amount = usd(text) if (text := self.form.get(name)) else None
        if amount is not None and amount < least:
            raise InvalidRequest(f"The {name.replace('_', ' ')} must be {'above' if least else 'at least'} $0.00.")
        return amount

    def query(self, name: str) -> str:
        text = self.request.query_params.get(name, "").strip()
        return text and identifier(text, name)

    def number(self, name: str) -> int:
        text = self.query(name)
        return int(text) if text.isdecimal() and len(text) < 18 else 0

    @property
    def days(self) -> list[date]:
        """The days of the chosen period, in UTC."""
        today, length = self.now.astimezone(UTC).date(), self.number("days")
        return [today - timedelta(days=back) for back in reversed(range(length if length in PERIODS else 30))]

    def _key(self) -> str:
        if not self.form.get("key", "").startswith("form:"):
            raise InvalidRequest("This form is incomplete. Reload the page, and try again.")
        return self.form["key"]

    def _derived(self, purpose: str) -> str:
        return urlsafe_b64encode(hmac.digest(self._secret.encode(), purpose.encode(), "sha256")).decode().rstrip("=")
