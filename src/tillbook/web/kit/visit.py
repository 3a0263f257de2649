"""A single request by someone who is signed in."""

import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Collection, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from urllib.parse import quote, unquote

from msgspec.structs import replace
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response

from tillbook.access.keyring import hash_of
from tillbook.access.operations.keys import CreateKey, CreateToken
from tillbook.access.records.keys import Key
from tillbook.access.records.sign_ins import SignIn
from tillbook.backends.arguments import identifier
from tillbook.backends.embedded import Embedded
from tillbook.core.accounts.catching_up import current_account
from tillbook.core.accounts.records import AccountState
from tillbook.core.calls.sums import Dimension, UsageRow, sum_calls
from tillbook.engine import Operation, Result
from tillbook.errors import Forbidden, InvalidRequest
from tillbook.money.amounts import usd
from tillbook.web.kit import formats
from tillbook.web.kit.forms import Field, Form, Unconfirmed, typed_day
from tillbook.web.kit.rendering import Renderer, go_to
from tillbook.web.queries import PageQueries
from tillbook.web.wire import path_text

PERIODS = (7, 30, 90)
DATES = (Field("from", "From", "date"), Field("to", "To", "date"))

_NOTICE_COOKIE = "tillbook_notice"
_NOTICE_LENGTH = 3_500
"""Browsers drop a cookie of over 4 kB."""


class Visit:
    moment = staticmethod(formats.moment)

    def __init__(
        self, ledger: Embedded, render: Renderer, request: Request, secret: str, sign_in: SignIn, token: Key | None
    ) -> None:
        self.ledger, self.request, self.sign_in, self.token = ledger, request, sign_in, token
        self._render, self._secret = render, secret
        self.queries = PageQueries(ledger.database)
        self.now, self.zone = ledger.now(), ledger.zone()
        self.root = f"/{sign_in.kind}"
        self.csrf = self._derived("csrf")
        self.form: dict[str, str] = {}
        self.upload: UploadFile | None = None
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
        signature, _, text = self.request.cookies.get(_NOTICE_COOKIE, "").partition(".")
        is_own = hmac.compare_digest(signature.encode(), self._derived(f"notice {text}").encode())
        notice = unquote(text).split(" ", 1) if is_own else None
        response = self._render(template, status, visit=self, last_notice=notice, **context)
        if text:
            response.delete_cookie(_NOTICE_COOKIE, self.root, httponly=True)
        return response

    def done(self, path: str, text: str, *, is_good: bool = True) -> Response:
        """Go to a page, which says once what was done. A cookie carries the words, so they reach no log."""
        notice = quote(f"{'good' if is_good else 'warn'} {text}", safe="")[:_NOTICE_LENGTH]
        response, value = go_to(path), f"{self._derived(f'notice {notice}')}.{notice}"
        response.set_cookie(_NOTICE_COOKIE, value, max_age=60, path=self.root, httponly=True)
        return response

    def confirm(
        self,
        title: str,
        about: str,
        button: str,
        facts: Sequence[tuple[str, str]] = (),
        *,
        binding: str = "",
        is_risky: bool = False,
        back: str = "",
    ) -> None:
        """Ask before going on, unless the person has agreed to what they typed while `binding` was as it is now.

        `back` is where Cancel leads, if no form came before the question.
        """
        typed = {name: value for name, value in sorted(self.form.items()) if name not in ("csrf", "key", "confirmed")}
        # A browser may rewrite the ends of lines.
        seal = self._derived(repr([self.request.url.path, binding, [(n, v.splitlines()) for n, v in typed.items()]]))
        if self.form.get("confirmed") != seal:
            changed = "The figures have changed since you saw them. " * ("confirmed" in self.form)
            fields = [Field(name, "", "hidden", value=value) for name, value in (typed | {"confirmed": seal}).items()]
            form = Form(title, changed + about, fields, button, back or self.root, facts, is_risky=is_risky)
            raise Unconfirmed(form)

    def check_can_write(self) -> None:
        if not self.can_write:
            raise Forbidden("You are signed in with a read-only token.")

    def new_key(self) -> str:
        """Return an idempotency key for a form that is being shown, so that sending the form twice books once."""
        return f"form:{secrets.token_urlsafe(16)}"

    async def run(self, kind: type[Operation[Result]], /, **arguments: Any) -> Result:
        """Run an operation as the API would, under the form's idempotency key."""
        return await self.ledger.call(kind, idempotency_key=self._key(), actor=self.actor, **arguments)

    async def make_key(self, account: str, **terms: Any) -> Key:
        """Create a key or, for the service, a token. Its secret follows from the form, so a second click shows it."""
        kind, prefix = (CreateKey, "tbk") if account else (CreateToken, "tbt")
        secret = f"{prefix}_{self._derived(f'key {account} {self._key()}')}"
        key = await self.run(kind, account=account or None, secret_hash=hash_of(secret), ending=secret[-4:], **terms)
        return replace(key, secret=secret)

    def show_secret(self, key: Key, title: str, back: str, more: str = "") -> Response:
        text = f"Copy it now. It is not stored, and cannot be shown later. {more}"
        return self.page("message.html", title=title, text=text, secret=key.secret, onward=("Done", back))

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

    def choice(self, name: str, choices: Collection[str]) -> str:
        """Read a filter that has a few values. The first is its default."""
        if (text := self.query(name).lower()) and text not in choices:
            raise InvalidRequest(f"In the address, {name} must be one of {', '.join(filter(None, choices))}.")
        return text or next(iter(choices))

    def number(self, name: str) -> int:
        text = self.query(name)
        return int(text) if text.isdecimal() and len(text) < 18 else 0

    @property
    def days(self) -> list[date]:
        """The days of the chosen period."""
        today, length = self.now.astimezone(self.zone).date(), self.number("days")
        return [today - timedelta(days=back) for back in reversed(range(length if length in PERIODS else 30))]

    @property
    def since(self) -> datetime:
        """The start of the first of `days`."""
        return datetime.combine(self.days[0], time(), self.zone)

    async def spend_by(self, label: Dimension, account: str | None = None, limit: int | None = None) -> list[UsageRow]:
        """Sum the calls of `days`, for an account or the service. Days are in order, and other labels largest first."""
        return await sum_calls(
            self.ledger.database,
            [label],
            only={"account": account},
            since=self.since,
            zone=self.zone,
            limit=limit,
            largest_first=label != "day",
        )

    def dates(self) -> tuple[datetime | None, datetime | None]:
        """Return the start of the first day and the end of the last that the filters `DATES` ask for."""
        since, last = map(self._midnight, DATES)
        if since and last and since > last:
            raise InvalidRequest("The first day is after the last.")
        return since, last and last + timedelta(days=1)

    def _midnight(self, field: Field) -> datetime | None:
        day = typed_day(self.query(field.name), f"\u201c{field.label}\u201d")
        return datetime.combine(day, time(), self.zone) if day else None

    def _key(self) -> str:
        if not self.form.get("key", "").startswith("form:"):
            raise InvalidRequest("This form is incomplete. Reload the page, and try again.")
        return self.form["key"]

    def _derived(self, purpose: str) -> str:
        return urlsafe_b64encode(hmac.digest(self._secret.encode(), purpose.encode(), "sha256")).decode().rstrip("=")
