"""Who gets in, for how long, and which forms are believed."""

import re

import pytest
from typer.testing import CliRunner

from tests.server.pages.browser import FROM_A_FORM, Browser, routes_of
from tests.servers import ADMIN_TOKEN, client, server_process
from tests.support import run_sql
from tillbook import InvalidRequest, Ledger, NotFound
from tillbook.cli.main import app
from tillbook.server.console.site import Console
from tillbook.server.portal.site import Portal

POSTS = sorted((routes_of(Console, "POST") | routes_of(Portal, "POST")) - {"/console/sign-in"})
OPEN_TO_ALL = re.compile(r"/(static/.*|enter/.*|sign-in|brand\.css|logo)$")


def at(route):
    return re.sub("{.*}", "x", route)


def is_signed_in(browser, root):
    return browser.http.get(root).status_code == 200


def guards(browser, root):
    return browser.open(root).form("Sign out").fields


def test_no_page_or_form_is_open_to_a_stranger(world):
    http = Browser(world.server).http
    for method in ("GET", "POST"):
        for route in routes_of(Console, method):
            if not OPEN_TO_ALL.search(route):
                assert http.request(method, at(route)).headers["location"].startswith("/console/sign-in"), route
        for route in routes_of(Portal, method):
            assert OPEN_TO_ALL.search(route) or http.request(method, at(route)).status_code == 401, route


def test_every_form_needs_its_own_sign_ins_token_and_its_own_site(world):
    account = world.account()
    for root, sign_in in (("/console", world.operator), ("/portal", lambda: world.customer(account))):
        browser, anothers = sign_in(), guards(sign_in(), root)
        own = guards(browser, root)
        for route in filter(lambda route: route.startswith(root), POSTS):
            for fields in ({"key": own["key"]}, anothers, own | {"csrf": "é"}):
                answer = browser.http.post(at(route), data=fields)
                assert (answer.status_code, "another sign-in" in answer.text) == (403, True), route
            for site in ("cross-site", "same-site"):
                answer = browser.http.post(at(route), data=own, headers={"sec-fetch-site": site})
                assert (answer.status_code, "another site" in answer.text) == (403, True), route
        assert browser.http.post(f"{root}/sign-out", data=own, headers={"sec-fetch-site": "same-origin"}).is_redirect


def test_another_site_cannot_sign_a_browser_in(world):
    token = {"token": world.ledger.create_token("t", role="admin").secret}
    answer = Browser(world.server).http.post("/console/sign-in", data=token, headers={"sec-fetch-site": "cross-site"})
    assert (answer.status_code, "set-cookie" in answer.headers) == (403, False)


def test_nor_can_it_over_plain_http_where_a_browser_does_not_say_which_site_sent_a_form(world):
    token, browser = world.ledger.create_token("t", role="admin").secret, Browser(world.server)
    anothers = Browser(world.server).open("/console").form().fields
    for _ in ("before it has seen the form", "and after"):
        for fields in ({}, anothers, {"csrf": "é"}):
            answer = browser.http.post("/console/sign-in", data=fields | {"token": token}, headers=FROM_A_FORM)
            assert (answer.status_code, is_signed_in(browser, "/console")) == (403, False)
        first_tab = browser.open("/console").form()
    browser.open("/console")
    assert first_tab.send(token="mistyped").form().send(token=token).path == "/console"


def test_a_read_only_token_is_offered_nothing_and_can_change_nothing(world):
    world.review("settle_after_release", world.account())
    browser = world.operator("read-only")
    pages = browser.walk("/console").values()
    assert ({page.status for page in pages}, {form.button for page in pages for form in page.forms}) == (
        {200},
        {"Sign out"},
    )
    assert "Nothing matches" in browser.open("/console").search.send(q="nobody").text
    fields = guards(browser, "/console")
    for route in routes_of(Console, "POST") - {"/console/sign-in", "/console/sign-out", "/console/search"}:
        answer = browser.http.post(at(route), data=fields)
        assert (answer.status_code, "read-only token" in answer.text) == (403, True), route


def test_only_an_operators_token_signs_in(world):
    ledger, account = world.ledger, world.account()
    revoked = ledger.create_token("t", role="admin")
    ledger.revoke_key(revoked.id)
    link = ledger.portal_link(account, base_url=world.server).url.rpartition("/")[2]
    for secret in (
        ledger.create_token("t", role="gateway").secret,
        ledger.create_key(account).secret,
        revoked.secret,
        link,
        "",
    ):
        page = (browser := Browser(world.server)).sign_in(secret)
        assert (page.status, bool(page.alert), "tillbook_console" in browser.http.cookies) == (401, True, False)
        assert not secret or secret not in page.response.text


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/console/accounts?q=a%2Fb",) * 2,
        ("/console/sign-in?next=//127.0.0.1/", "/console"),
        ("/console/enter/old", "/console"),
    ],
)
def test_signing_in_leads_to_the_page_that_was_wanted_and_never_away(world, wanted, reached):
    form = Browser(world.server).open(wanted).form()
    answer = form.http.post(form.action, data={"token": world.ledger.create_token("t", role="admin").secret})
    assert answer.headers["location"] == reached


@pytest.mark.parametrize(("headers", "secure"), [({}, set()), ({"x-forwarded-proto": "https"}, {"Secure"})])
def test_cookies_flags(world, headers, secure):
    http, token = Browser(world.server).http, world.ledger.create_token("t", role="admin").secret
    answers = {
        "/console": http.post("/console/sign-in", data={"token": token}, headers=headers),
        "/portal": http.get(world.ledger.portal_link(world.account(), base_url=world.server).url, headers=headers),
    }
    for root, answer in answers.items():
        assert set(answer.headers["set-cookie"].split("; ")[1:]) == {
            "HttpOnly",
            f"Path={root}",
            "SameSite=lax",
            *secure,
        }
        assert (answer.headers["referrer-policy"], answer.headers["cache-control"]) == ("no-referrer", "no-store")


def test_no_secret_serves_as_another_kind_or_is_stored(world):
    account = world.account()
    secrets = {
        "console": world.operator().http.cookies["tillbook_console"],
        "portal": world.customer(account).http.cookies["tillbook_portal"],
        "link": world.ledger.portal_link(account, base_url=world.server).url.rpartition("/")[2],
    }
    for kind, secret in secrets.items():
        for site in ("console", "portal"):
            answer = Browser(world.server).http.get(f"/{site}", headers={"cookie": f"tillbook_{site}={secret}"})
            assert (answer.status_code == 200) == (kind == site)
            answer = Browser(world.server).http.get(f"/{site}/enter/{secret}")
            assert ("set-cookie" in answer.headers) == ((kind, site) == ("link", "portal"))
        assert client(world.server, secret).get("/v1/me").status_code == 401
        assert secret not in str(run_sql(world.url, "select * from sign_ins"))


def test_revoking_a_token_ends_its_sign_ins_and_links(world):
    token, console, portal = world.ledger.create_token("t", role="admin"), Browser(world.server), Browser(world.server)
    console.sign_in(token.secret)
    link = console.open(f"/console/accounts/{world.account('revoked')}").form("Portal link").send().snippet
    assert portal.open(link).status == 200
    world.ledger.revoke_key(token.id)
    assert [is_signed_in(console, "/console"), is_signed_in(portal, "/portal")] == [False, False]
    assert portal.open(link).status == 401


def test_signing_out_ends_the_sign_in_and_its_link_and_no_other(world):
    account, portal = world.account(), Browser(world.server)
    portal.open(link := world.ledger.portal_link(account, base_url=world.server).url)
    colleague = world.customer(account)
    for root, browser in (("/console", world.operator()), ("/portal", portal)):
        cookies = dict(browser.http.cookies)
        browser.open(root).form("Sign out").send()
        assert set(browser.http.cookies) <= {"tillbook_sign_in_form"}
        browser.http.cookies = cookies
        assert not is_signed_in(browser, root)
    assert (Browser(world.server).open(link).status, is_signed_in(colleague, "/portal")) == (401, True)


def test_links_and_sign_ins_expire(world):
    account, start = world.account(), world.clock.now
    console, portal = world.operator(), world.customer(account)
    link = world.ledger.portal_link(account, base_url=world.server).url
    works = {
        600: lambda: Browser(world.server).open(link).status == 200,
        2 * 3600: lambda: is_signed_in(portal, "/portal"),
        12 * 3600: lambda: is_signed_in(console, "/console"),
    }
    for seconds, still_works in works.items():
        world.clock.now = start
        world.clock.advance(seconds=seconds - 1)
        assert still_works()
        world.clock.advance(seconds=1)
        assert not still_works()


def test_refusals_have_the_policy_too(world):
    http = world.operator().http
    answers = [
        http.get("/console/accounts/x/resume"),
        http.post("/portal/nowhere"),
        http.delete("/console"),
        http.get("/console/nowhere"),
        http.get("/portal"),
        http.post("/console/new-account", content=b"id=\xff"),
        http.post("/console/new-account", content=b"x" * (2**20 + 1)),
    ]
    assert [answer.status_code for answer in answers] == [405, 405, 405, 404, 401, 400, 413]
    assert all("frame-ancestors 'none'" in answer.headers["content-security-policy"] for answer in answers)


def test_links_come_by_the_api_and_from_a_remote_ledger(world):
    account, back = world.account("linked"), "http://127.0.0.1/app?a=1&b=2"
    tokens = {role: world.ledger.create_token(role, role=role).secret for role in ("admin", "gateway", "read-only")}
    tokens["customer"] = world.ledger.create_key(account).secret
    answers = [client(world.server, token).post("/v1/accounts/linked/portal-links") for token in tokens.values()]
    assert [answer.status_code for answer in answers] == [200, 403, 403, 403]
    assert "linked" in Browser(world.server).open(answers[0].json()["url"]).text
    with Ledger(world.server, token=tokens["admin"]) as remote:
        link = remote.portal_link(account, return_url=back, ttl=60)
        assert (link.expires_at, back in Browser(world.server).open(link.url).links) == (
            world.clock.after(seconds=60),
            True,
        )
        with pytest.raises(NotFound):
            remote.portal_link("nobody")
    for wrong in ({"return_url": "javascript:alert(1)"}, {"ttl": 86_401}, {"base_url": None}):
        with pytest.raises(InvalidRequest, match=next(iter(wrong))):
            world.ledger.portal_link(account, **{"base_url": world.server} | wrong)


def test_the_command_makes_a_link_and_no_secret_reaches_the_log(url, tmp_path):
    with Ledger(url, background=False) as ledger:
        ledger.create_account("acme")
    with (tmp_path / "log").open("w") as log, server_process(url, stdout=log, stderr=log) as (_, server):
        options = ["--base-url", server, "--return-url", "http://127.0.0.1/app", "--ttl", "60"]
        link = CliRunner().invoke(app, ["--database", url, "account", "portal", "acme", *options]).stdout.strip()
        browser = Browser(server)
        assert "http://127.0.0.1/app" in browser.open(link).links
        key = browser.open("/portal/new-key").form().send(name="k").snippet
        browser.sign_in(ADMIN_TOKEN)
        for odd in (f"{link}/more", link.replace("/portal/", "/console/"), link.replace("/portal/", "/nowhere/")):
            browser.open(odd)
        browser.http.post(link)
    logged = (tmp_path / "log").read_text()
    assert "GET /portal/enter/{secret}" in logged
    assert [s for s in (link.rpartition("/")[2], key, ADMIN_TOKEN, *browser.http.cookies.values()) if s in logged] == []
