"""A set of pages behind one sign-in. Every request is checked here, so no page has to remember to."""

import asyncio
import hmac
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from hashlib import blake2b
from typing import Any, ClassVar
from urllib.parse import parse_qsl
from weakref import WeakValueDictionary

from starlette.requests import Request
from starlette.responses import Response

from tillbook.access.operations import sign_ins
from tillbook.backends.embedded import Embedded
from tillbook.db.lanes import read_for
from tillbook.errors import Forbidden, IdempotencyConflict, InvalidRequest, NotFound, TillbookError, Unauthorized
from tillbook.web.kit import formats
from tillbook.web.kit.forms import Form, Unconfirmed, in_labels, without_commands
from tillbook.web.kit.rendering import STATIC, Renderer, go_to, secured, static_file
from tillbook.web.kit.uploads import form_with_upload, has_upload
from tillbook.web.kit.visit import DATES, PERIODS, Visit
from tillbook.web.queries import ROWS
from tillbook.web.wire import Endpoint, Handler, as_refusal, read_small_body

View = Callable[[Visit], Awaitable[Response]]
Describe = Callable[[Visit], Awaitable[Form | Response]]
"""Returns a form or, if nothing is left to fill in, a redirect."""

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
ANSWERS_KEPT = 200
_TITLES = {
    403: "Not allowed",
    404: "Not found",
    413: "Too large",
    500: "Something went wrong",
    503: "Try again shortly",
}


class Pages:
    """The pages and actions that a module declares, for a site to mount."""

    def __init__(self, *parts: "Pages") -> None:
        self.views: list[tuple[str, str, View]] = [view for part in parts for view in part.views]
        self.actions: list[tuple[str, View, Describe | None, bool]] = [
            action for part in parts for action in part.actions
        ]

    def page(self, path: str, method: str = "GET") -> Callable[[View], View]:
        """Declare a page that only reads. It takes a POST if what was typed must stay out of the address."""

        def declare(view: View) -> View:
            self.views.append((method, path, view))
            return view

        return declare

    def action(
        self, path: str, describe: Describe | None = None, *, takes_file: bool = False
    ) -> Callable[[View], View]:
        """Declare a POST. With `describe`, a GET shows its form, and a refusal shows that again with what was typed."""

        def declare(perform: View) -> View:
            self.actions.append((path, perform, describe, takes_file))
            return perform

        return declare


class Site(ABC):
    name: ClassVar[str]
    """The site's name is its first path segment, its folder of templates and its kind of sign-in."""
    lasts: ClassVar[timedelta]

    def __init__(self, ledger: Embedded, mounted: list[Pages], public: list[Endpoint], **everywhere: object) -> None:
        """`public` has the site's own routes that need no sign-in."""
        self.ledger, self.root, self._cookie = ledger, f"/{self.name}", f"tillbook_{self.name}"
        constants = {"PERIODS": PERIODS, "DATES": DATES, "ROWS": ROWS, "last_notice": None}
        self.render = Renderer(self.name, root=self.root, **constants, **everywhere)
        self.endpoints: list[Endpoint] = []
        self._being_sent: WeakValueDictionary[tuple[str, str | None], asyncio.Lock] = WeakValueDictionary()
        self._answers: dict[bytes, Response] = {}
        for name in STATIC:
            self._open_to_all("GET", f"/static/{name}", partial(static_file, name))
        self._open_to_all("GET", "/enter/{secret}", self._enter)
        self._add("POST", "/sign-out", self._sign_out)
        for endpoint in public:
            self._open_to_all(*endpoint)
        for pages in mounted:
            for view in pages.views:
                self._add(*view)
            for action in pages.actions:
                self._add_action(*action)
        self._add("GET", "/{path:path}", self._unknown)
        self.endpoints.sort(key=lambda endpoint: "{" in endpoint.path)  # So that no word is taken for an id.
        taken = {(method, path) for method, path, _ in self.endpoints}
        paths = dict.fromkeys(path for _, path, _ in self.endpoints)
        self.endpoints += [
            Endpoint(method, path, self.refuse_method)
            for path in paths
            for method in _METHODS
            if (method, path) not in taken
        ]

    @abstractmethod
    async def signed_out(self, request: Request) -> Response:
        """Return the answer for someone who is not signed in."""

    def explain(self, error: TillbookError) -> str:
        return without_commands(str(error))

    async def sections_for(self, visit: Visit) -> set[str]:
        """Return the sections of the navigation that this visitor has, and not everyone."""
        return set()

    def _open_to_all(self, method: str, path: str, handler: Handler) -> None:
        async def handle(request: Request) -> Response:
            formats.ZONE.set(self.ledger.zone())
            try:
                if method == "POST" and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
                    raise Forbidden("This form was sent from another site.")
                return secured(await handler(request))
            except Exception as error:
                refusal = as_refusal(error)
                request.scope["error"] = refusal.code
                if isinstance(refusal, Unauthorized):
                    return secured(await self.signed_out(request))
                visit = request.scope.get("visit")
                # A stranger is not told why the database failed.
                text = self.explain(refusal) if visit or refusal.status < 500 else "This page cannot be shown now."
                title = _TITLES.get(refusal.status, "That did not work")
                page = partial(self.render, "message.html", refusal.status, visit=visit, title=title, text=text)
                if visit and method == "GET" and refusal.status == 400 and request.query_params:
                    return secured(page(onward=("Clear the filters", request.scope["raw_path"].decode())))
                return secured(page())

        self.endpoints.append(Endpoint(method, self.root + path, handle))

    async def refuse_method(self, request: Request) -> Response:
        """Answer a wrong method, such as when someone opens the address that a button posts to."""
        text, onward = "This address cannot be used that way.", ("Go to the overview", self.root)
        return secured(self.render("message.html", 405, visit=None, title="Not a page", text=text, onward=onward))

    async def sign_in(self, request: Request, destination: str, **terms: Any) -> Response:
        secret = await sign_ins.begin(self.ledger.services, self.lasts, kind=self.name, **terms)
        response = go_to(destination)
        addresses = str(request.url), terms.get("base_url") or "", self.ledger.config.public_url or ""
        is_secure = request.headers.get("x-forwarded-proto") == "https" or any(
            address.startswith(f"https://{request.url.netloc}") for address in addresses
        )
        # Lax, since a customer comes back from a checkout on another site.
        response.set_cookie(self._cookie, secret, path=self.root, secure=is_secure, httponly=True, samesite="lax")
        return response

    def _add_action(self, path: str, perform: View, describe: Describe | None, takes_file: bool) -> None:
        async def show(visit: Visit) -> Response:
            assert describe
            visit.check_can_write()
            form = await describe(visit)
            return visit.page("form.html", form=form) if isinstance(form, Form) else form

        async def submit(visit: Visit) -> Response:
            visit.check_can_write()
            if describe and visit.form.pop("go_back", None):
                return await show(visit)
            try:
                return await self._once(visit, perform)
            except Unconfirmed as question:
                return visit.page("form.html", form=question.form, can_go_back=bool(describe))
            except TillbookError as error:
                if describe is None or not isinstance(form := await describe(visit), Form):
                    raise
                at_fault = getattr(error, "field", None)
                message = in_labels(self.explain(error), form.fields, at_fault)
                if isinstance(error, IdempotencyConflict) and "idempotency key" in message:
                    message = "This form was sent before with other values, and those stand. Send it again to do both."
                    visit.form.pop("key")
                return visit.page("form.html", error.status, form=form, error=message, at_fault=at_fault)

        self._add("POST", path, submit, takes_file=takes_file)
        if describe:
            self._add("GET", path, show)

    async def _once(self, visit: Visit, perform: View) -> Response:
        """Give a second click the first one's answer, which says what happened. The idempotency key keeps it safe."""
        sent = blake2b(repr((str(visit.request.url), sorted(visit.form.items()))).encode()).digest()
        # The second waits for the first, since a rail's invitation has no idempotency key.
        async with self._being_sent.setdefault((visit.csrf, visit.form.get("key")), asyncio.Lock()):
            answer = self._answers.get(sent) or await perform(visit)
            if "set-cookie" in answer.headers and answer.status_code == 303:
                self._answers[sent] = answer
            if len(self._answers) > ANSWERS_KEPT:
                del self._answers[next(iter(self._answers))]
            return answer

    def _add(self, method: str, path: str, view: View, *, takes_file: bool = False) -> None:
        async def handle(request: Request) -> Response:
            secret = request.cookies.get(self._cookie, "")
            sign_in, token = await sign_ins.find(self.ledger.services, secret, self.name)
            visit = request.scope["visit"] = Visit(self.ledger, self.render, request, secret, sign_in, token)
            request.scope["caller"] = sign_in.token_id
            if takes_file and has_upload(request):
                visit.check_can_write()
                async with form_with_upload(request) as (visit.form, visit.upload):
                    return await answer(visit)
            if method == "POST":
                visit.form = await form_of(request)
            return await answer(visit)

        async def answer(visit: Visit) -> Response:
            if method == "POST" and not hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.csrf.encode()):
                raise Forbidden("This form is from another sign-in. Go back, reload the page, and try again.")
            visit.sections = await read_for(visit.sign_in.account, self.sections_for(visit))
            return await read_for(visit.sign_in.account, view(visit))

        self._open_to_all(method, path, handle)

    async def _enter(self, request: Request) -> Response:
        """Sign in by a link. It works until it expires, since mail scanners and previews open it before its owner."""
        link, _ = await sign_ins.find(self.ledger.services, request.path_params["secret"], f"{self.name} link")
        terms = {name: getattr(link, name) for name in ("token_id", "account", "base_url", "return_url")}
        return await self.sign_in(request, self.root, link_hash=link.secret_hash, **terms)

    async def _sign_out(self, visit: Visit) -> Response:
        await sign_ins.end(self.ledger.services, visit.sign_in)
        response = go_to(self.root)
        response.delete_cookie(self._cookie, self.root, httponly=True)
        return response

    async def _unknown(self, visit: Visit) -> Response:
        if not visit.request.path_params["path"]:
            return go_to(self.root)
        raise NotFound("There is no such page.")


async def form_of(request: Request) -> dict[str, str]:
    try:
        fields = parse_qsl((await read_small_body(request)).decode(), errors="strict", max_num_fields=200)
    except ValueError:
        raise InvalidRequest("The form cannot be read: it must be UTF-8, with at most 200 fields.") from None
    return {name: value.strip() for name, value in fields if value.strip()}
