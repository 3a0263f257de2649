import os
import re
import shutil
import sys
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

import pytest

from tests import servers
from tests.browser.window import Window

AXE = Path(sys.prefix, "node_modules", "axe-core", "axe.min.js")
LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Demo(NamedTuple):
    url: str
    console: str
    database: str
    token: str


def missing(reason):
    (pytest.fail if os.environ.get("TILLBOOK_REQUIRE_BROWSER") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def axe():
    if not AXE.exists():
        missing("axe-core is not installed; `make test` gets it if there is npm")
    return AXE.read_text()


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running, and other tests start their own."""
    # The shell is the same engine without the browser's own windows, which take much of a test's time.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        missing("chromium is not on the PATH, so no page is tested in a browser")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *LOOPBACK_ONLY])


@pytest.fixture(scope="module")
def demo(browser):
    with servers.tillbook("demo", stdout=PIPE) as process:
        shown = ""
        while "admin token" not in shown:
            line = process.stdout.readline()
            assert line, shown
            shown += line
        url, console, database, token = (
            re.search(pattern, shown)[1]
            for pattern in (r"Console +(\S+)/console", r"Console +(\S+)", r"--database (\S+)", r"token is (\S+)")
        )
        yield Demo(url, console, database, token)


@pytest.fixture
def window(browser):
    with browser.new_context() as context:
        yield (window := Window(context))
        assert not window.problems, "\n".join(window.problems)
