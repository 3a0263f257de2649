import json
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.server.outside import running
from tillbook import Ledger
from tillbook.cli.main import app


def words(text):
    return " ".join(text.split())


class Shell:
    """Runs `tillbook` in an empty folder, and checks its exit status."""

    def __call__(self, command, status=0, input=None):
        """What the user sees, on both streams."""
        return self._run(command, status, input).output

    def json(self, command, status=0):
        return json.loads(self._run(f"{command} --json", status, None).stdout)

    def _run(self, command, status, input):
        result = CliRunner().invoke(app, shlex.split(command), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result


@pytest.fixture
def tillbook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("DATABASE", "CONFIG", "TOKEN"):
        monkeypatch.delenv(f"TILLBOOK_{name}", raising=False)
    return Shell()


@pytest.fixture
def acme(tillbook, migrated_file):
    """The ledger that the commands find by default, with $10 for acme. The audit must pass afterwards."""
    with Ledger(shutil.copy(migrated_file, "tillbook.db"), background=False) as ledger:
        ledger.create_account("acme")
        ledger.grant("acme", 10_000_000, reason="top-up")
        yield ledger
        assert ledger.audit().problems == []


@pytest.fixture(scope="module")
def stand_ins():
    with running(datetime.now(UTC).date()) as outside:
        yield outside


@pytest.fixture
def outside(stand_ins, acme, monkeypatch, tmp_path):
    """With a tillbook.toml that points to them. Stripe's fee is 2.9% and 30 cents."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    config = stand_ins.config()
    config["rails"]["stripe"] |= {"fee_bps": 290, "fee_fixed": "0.30"}
    config["reconcile.groq"] = config.pop("reconcile")["groq"]
    sections = {f"rails.{name}": rail for name, rail in config.pop("rails").items()} | config
    lines = (f"{name}.{key} = {json.dumps(value)}\n" for name in sections for key, value in sections[name].items())
    Path("tillbook.toml").write_text("".join(lines))
    yield stand_ins
    stand_ins.empty()
