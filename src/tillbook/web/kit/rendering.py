"""Rendering a template as a response, with the headers that every page has."""

from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from tillbook.web.kit import formats

if TYPE_CHECKING:
    from jinja2 import Environment

_PACKAGE = Path(__file__).parents[2]
_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
STATIC = {"style.css": "text/css", "copy.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Renderer:
    def __init__(self, site: str, **everywhere: object) -> None:
        self._site, self._everywhere = site, everywhere

    def __call__(self, template: str, status: int = 200, /, **context: object) -> Response:
        context = {"zone": formats.ZONE.get()} | self._everywhere | context
        return HTMLResponse(_environment(self._site).get_template(template).render(context), status)


def compile_first_pages() -> None:
    """Compile the first pages ahead of their use. Their macros take far longer than any other template."""
    for site, own in (("console", ["tables.html", "sign_in.html", "overview.html"]), ("portal", ["usage.html"])):
        for template in ("base.html", "parts.html", "layout.html", *own):
            _environment(site).get_template(template)


@cache
def _environment(site: str) -> "Environment":
    import jinja2  # Not before the server is ready.

    # A page's template lies beside it. Each site has its own layout, and both share the kit's parts.
    shared = (_PACKAGE / "server" / site / "templates", _PACKAGE / "web" / "kit" / "templates")
    loader = jinja2.FileSystemLoader([*shared, *_PACKAGE.glob("*/pages"), *_PACKAGE.glob("core/*/pages")])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= formats.FILTERS
    version = blake2b(b"".join(map(_read, STATIC)), digest_size=6).hexdigest()
    environment.globals.update(version=version, link=formats.link)
    return environment


async def static_file(name: str, request: Request) -> Response:
    """A browser may cache these files, because a page names them with their version."""
    return Response(_read(name), 200, {"cache-control": "max-age=86400"}, STATIC[name])


def go_to(path: str) -> Response:
    return RedirectResponse(path, 303)


def secured(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


@cache
def _read(name: str) -> bytes:
    return (_PACKAGE / "web" / "kit" / "static" / name).read_bytes()
