"""As much of a browser as the pages need: cookies, links and forms."""

import re
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from threading import Barrier

from tests.servers import client
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config

SAME_AGAIN = ("?days=7", "?days=30")
FROM_A_FORM = {"origin": "null"}
"""What a browser says under the pages' referrer policy."""


def routes_of(site, method):
    """From the site itself, so that a new route cannot be forgotten."""
    pages = site(Embedded(":memory:", load_config(None)))
    return {path for verb, path, handler in pages.endpoints if verb == method and handler != pages.refuse_method}


class Form:
    def __init__(self, http, action):
        self.http, self.action, self.fields, self.button = http, action, {}, ""

    def send(self, **typed):
        assert typed.keys() <= self.fields.keys()
        answer = self.http.post(self.action, data=self.fields | typed, headers=FROM_A_FORM, follow_redirects=True)
        return Page(self.http, answer)

    def confirm(self, **typed):
        """Send a form that must ask first, and agree."""
        question = self.send(**typed)
        assert question.asks, question.text
        return question.form().send()

    def double_click(self, **typed):
        """Two at once, and then a reload."""
        both = Barrier(2)

        def click(_):
            both.wait()
            return self.send(**typed)

        with ThreadPoolExecutor(2) as hands:
            return [*hands.map(click, range(2)), self.send(**typed)]


class Page(HTMLParser):
    def __init__(self, http, response):
        super().__init__()
        self.http, self.response, self.status = http, response, response.status_code
        self.path = response.url.raw_path.decode()
        self.text, self.links, self.forms, self.names, self.snippet, self.alert = "", [], [], set(), None, None
        self._form = self._select = self._inside = self.notice = None
        if "html" in response.headers.get("content-type", ""):
            self.feed(response.text)
            self.text = " ".join(self.text.split())

    @property
    def asks(self):
        return any("confirmed" in form.fields for form in self.forms)

    def form(self, button=None, to=""):
        """By default the page's own, which is sent to its address."""
        [form] = [f for f in self.forms if to in f.action and (f.button == button if button else f.action == self.path)]
        return form

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.names |= {tag, *given}
        self._inside = given.get("role", tag)
        self.text += "" if tag == "span" else " "
        if tag in ("a", "link", "script", "img"):
            self.links.append(given.get("href") or given["src"])
        elif tag == "form":
            self._form = Form(self.http, given.get("action", self.path))
            if given.get("role") == "search" and given.get("method") == "post":
                self.search = self._form
            elif given.get("method") == "post":
                self.forms.append(self._form)
        elif tag == "input":
            is_unticked = given.get("type") == "checkbox" and "checked" not in given
            self._form.fields[given["name"]] = "" if is_unticked else given.get("value", "")
        elif tag == "textarea":
            self._select, self._form.fields[given["name"]] = given["name"], ""
        elif tag == "select":
            self._select = given["name"]
        elif tag == "option" and ("selected" in given or self._select not in self._form.fields):
            self._form.fields[self._select] = given["value"]

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, text):
        self.text += text
        if self._inside == "button":
            self._form.button = self._form.button or text
        elif self._inside == "textarea":
            self._form.fields[self._select] += text
        elif self._inside == "pre":
            self.snippet = text
        elif self._inside == "alert":
            self.alert = text
        elif self._inside == "status":
            self.notice = text


class Browser:
    def __init__(self, server):
        self.http = client(server, None)

    def open(self, path):
        return Page(self.http, self.http.get(path, follow_redirects=True))

    def sign_in(self, token):
        return self.open("/console").form().send(token=token)

    def walk(self, root):
        """Every page that links lead to, but only one day of each list of calls. No link off the site is followed."""
        pages, waiting, seen = {}, [root], set()
        while waiting:
            path = waiting.pop()
            if (shape := re.sub(r"\b(from|to)=[\d-]+", "", path) if "/calls?" in path else path) not in seen:
                seen.add(shape)
                pages[path] = self.open(path)
                waiting += [
                    link for link in pages[path].links if link.startswith(root) and not link.endswith(SAME_AGAIN)
                ]
        return pages


def operator(server, ledger, role="admin", name="ops"):
    browser = Browser(server)
    assert browser.sign_in(ledger.create_token(name, role=role).secret).path == "/console"
    return browser


def customer(server, ledger, account):
    browser = Browser(server)
    assert browser.open(ledger.portal_link(account, base_url=server).url).status == 200
    return browser
