"""Follows a page as a reader would. Only addresses and placeholders are changed, and `tillbook` runs in this process.

A comment `# → text` is compared with what was printed, where `…` stands for anything. A command must succeed, unless
its comment says `# exits with 1`.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
import typer

from tests.servers import in_thread
from tillbook import Ledger, Usage, format_usd, usd
from tillbook.cli.main import app

CLI = typer.main.get_command(app)

NOT_RUN = {
    "pip install": "installs software; tests/release installs the package",
    "make run": "installs software, and then is `tillbook serve`",
    "make test": "would run these tests again",
    "TILLBOOK_SEED=17 pytest": "runs other tests",
    "tillbook demo": "stays up; tests/proxy and tests/browser run it",
}
"""By how a command begins."""


def commands(code):
    """Each command of a shell block, with the output that is shown below it."""
    found, text = [], ""
    for line in code.splitlines():
        if line.startswith("# →"):
            found[-1][1].append(line.removeprefix("# → "))
        elif text or line.partition("#")[0].strip():
            text += f"{line}\n"
            if not line.endswith(("\\", "|")) and re.sub(r"\s#.*", "", text).count("'") % 2 == 0:
                found.append((text.strip(), []))
                text = ""
    assert not text, f"this command does not end: {text}"
    return found


def parse(command, is_whole=True):
    """By the real command line, which runs nothing. A mention in the prose may leave arguments out."""
    words, level, context = shlex.split(command, comments=True)[1:], CLI, None
    while hasattr(level, "commands") and words:
        _, words, _ = level.make_parser(context := level.context_class(level, parent=context)).parse_args(words)
        if not words:
            return
        level = level.commands[words.pop(0)]
    if is_whole:
        level.make_context(level.name, words, parent=context)
    else:
        options = {name for option in level.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options, command


def compare(shown, printed):
    pattern = ".*".join(map(re.escape, "\n".join(shown).split("…")))
    assert not shown or re.fullmatch(pattern, printed.strip(), re.DOTALL), f"{shown} is shown, but it printed {printed}"


class Reader:
    def __init__(self, monkeypatch, stack):
        self.names = {}
        """Of the Python blocks."""
        self.placeholders = {}
        self.addresses = {r"https://(app\.)?example\.com": "http://127.0.0.1"}
        self._monkeypatch, self._stack, self._functions = monkeypatch, stack, ""

    def has_open(self, ledger):
        """What the reference pages take for granted."""
        self.names |= {"ledger": ledger, "Ledger": Ledger, "Usage": Usage, "usd": usd, "format_usd": format_usd}

    def follow(self, blocks):
        for language, code in blocks:
            if language == "python":
                self.python(code)
            elif language == "sh":
                for command, shown in commands(code):
                    compare(shown, self.shell(command))

    def python(self, code):
        with redirect_stdout(io.StringIO()) as printed:
            exec(self._filled_in(code), self.names)
        compare(re.findall(r"# → (.*)", code), printed.getvalue())

    def shell(self, command):
        if command.startswith(tuple(NOT_RUN)):
            if command.startswith("tillbook "):
                parse(command)
            return ""
        if command == "uvicorn app:app &":  # The page's Python block has made the app.
            self.addresses[r"http://127\.0\.0\.1:8000"] = self._stack.enter_context(in_thread(self.names["app"]))
            return ""
        command = self._filled_in(command)
        unquoted = re.sub(r"'[^']*'| #.*", "", command)
        is_simple = command.startswith("tillbook ") and not re.search(r"[|<>&;$]", unquoted)
        assert is_simple or not re.search(r"tillbook .*\b(serve|worker|demo)\b", command), "it would never end"
        status, printed = self._tillbook(command) if is_simple else self._bash(command)
        assert status == ("# exits with 1" in command), f"{command}\n{printed}"
        if token := re.search(r"export TILLBOOK_TOKEN=(tbt_\S+)", printed):
            self.placeholders["YOUR_TOKEN"] = token[1]
        return printed

    def _tillbook(self, command):
        with redirect_stdout(printed := io.TextIOWrapper(io.BytesIO(), write_through=True)), redirect_stderr(printed):
            status = CLI.main(shlex.split(command, comments=True)[1:], "tillbook", standalone_mode=False)
        return status or 0, printed.buffer.getvalue().decode()

    def _bash(self, command):
        """Its variables and functions last, as in a terminal."""
        if not all(map(shutil.which, ("bash", "curl", "jq"))):
            pytest.skip("it needs bash, curl and jq")
        start = f'set -aeo pipefail\ntillbook() {{ {shlex.quote(sys.executable)} -m tillbook "$@"; }}\n'
        script = f"{start}{self._functions}\n{command}\ndeclare -f > .functions\nenv -0 > .variables"
        done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=60)
        if not done.returncode:
            self._functions = Path(".functions").read_text()
            for name, _, value in (pair.partition("=") for pair in Path(".variables").read_text().split("\0")):
                if name.isidentifier() and os.environ.get(name) != value:
                    self._monkeypatch.setenv(name, value)
        # curl succeeds even where the answer is a refusal.
        return done.returncode or done.stdout.startswith('{"error"'), done.stdout + done.stderr

    def _filled_in(self, code):
        for pattern, address in self.addresses.items():
            code = re.sub(pattern, address, code)
        outside = re.findall(r"\w+://(?!(?:\w+@)?127\.0\.0\.1\b(?!:8[04]00))\S+", code)
        assert not outside, f"no server of this test stands in for {outside}"
        return re.sub(r"\b[A-Z_]{3,}\b", lambda word: str(self.placeholders.get(word[0], word[0])), code)
