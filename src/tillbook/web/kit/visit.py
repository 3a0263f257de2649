"""One request by someone who is signed in."""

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
from tillbook.engine.operation import Operation, Result
from tillbook.errors import Forbidden, InvalidRequest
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
        self.can_write = bool(sign_in.account or (token and token.role == "admin"))

    @property
    def account(self) -> str:
        """In the portal. No account must never pass for the service's, whose id is empty."""
        assert self.sign_in.account
        return self.sign_in.account

    def page(self, template: str, status: int = 200, /, **context: object) -> Response:
        return self._render(template, status, visit=self, **context)

    def check_can_write(self) -> None:
        if not self.can_write:
            raise Forbidden("You are signed in with a read-only token.")

    def new_key(self) -> str:
        """Each form that is shown has its own, so sending it twice books once."""
        return f"form:{secrets.token_urlsafe(16)}"

    async def run(self, kind: type[Operation[Result]], /, **arguments: Any) -> Result:
        """The same command as the API's, under the form's idempotency key."""
        actor = self.token.name if self.token and not self.sign_in.account else "portal"
        return await self.ledger.call(kind, idempotency_key=self._key(), actor=actor, **arguments)

    async def create_key(self, account: str) -> str:
        """The secret follows from the sign-in and the form, so that the answer to a second click has it too."""
        secret = f"tbk_{self._derived(f'key {account} {self._key()}')}"
        await self.run(CreateKey, account=account, name=self.form.get("name") or None, secret_hash=hash_of(secret))
        return secret

    def id(self) -> str:
        """In the path. A browser would take `..` for a folder, so a link may put `~` before an id."""
        return identifier(path_text(self.request, "id").removeprefix("~"), "id")

    def query(self, name: str) -> str:
        text = self.request.query_params.get(name, "").strip()
        return text and identifier(text, name)

    def number(self, name: str) -> int:
        text = self.query(name)
        return int(text) if text.isdecimal() and len(text) < 18 else 0

    @property
    def days(self) -> list[date]:
        """The chosen period's, in UTC."""
        today, length = self.now.astimezone(UTC).date(), self.number("days")
        return [today - timedelta(days=back) for back in reversed(range(length if length in PERIODS else 30))]

    def _key(self) -> str:
        if not self.form.get("key", "").startswith("form:"):
            raise InvalidRequest("This form is incomplete. Reload the page, and try again.")
        return self.form["key"]

    def _derived(self, purpose: str) -> str:
        return urlsafe_b64encode(hmac.digest(self._secret.encode(), purpose.encode(), "sha256")).decode().rstrip("=")
