"""A program written against a release keeps working, and the guard of that notices each kind of break."""

import copy
import inspect
from enum import StrEnum
from functools import cache
from types import SimpleNamespace

import msgspec
import pytest
import typer
from msgspec import inspect as types

import tillbook
from tests.release import promises
from tests.release.python_surface import PythonSurface
from tests.release.surfaces import SNAPSHOTS, SURFACES, HttpSurface, of_command, of_setting
from tillbook.cli.main import app
from tillbook.client.generated_sync import SyncMethods
from tillbook.config.services import Mail
from tillbook.server.api.openapi import document


@cache
def today(name):
    return SURFACES[name]()


@pytest.mark.parametrize("name", SURFACES)
def test_nothing_is_taken_back_without_an_upgrade_step(name):
    promised = promises.read(SNAPSHOTS / f"{name}.txt")
    assert promises.unannounced(promised, today(name), promises.CHANGELOG.read_text("utf-8")) == []


def changelog(step, release="Unreleased", heading=promises.STEPS_HEADING):
    return f"# Changelog\n\n## {release}\n\n{heading}\n\n- {step}\n"


STEP = "**`tillbook --json` is gone.** Pass `--csv`."


@pytest.mark.parametrize(
    "no_step",
    [
        "",
        changelog("**`tillbook --jsonl` is gone.** Pass `--csv`."),
        changelog("**`tillbook` has fewer flags.** Pass `--csv`."),
        changelog("**`tillbook --json` is gone.**"),
        changelog(STEP, heading="### Prices"),
        changelog("**Nothing.** Do nothing.") + changelog(STEP, release="0.1.0"),
    ],
    ids=["none", "another name", "an owner that stays", "nothing to do", "a mention elsewhere", "an old release"],
)
def test_an_update_drops_a_line_only_with_an_upgrade_step_that_names_it(no_step, tmp_path):
    promises.update(snapshot := tmp_path / "cli.txt", {"tillbook": set()}, "")
    promises.update(snapshot, grown := {"tillbook": set(), "tillbook --json": {"switch"}}, "")
    changed = {"tillbook": set(), "tillbook --csv": {"switch"}}
    with pytest.raises(SystemExit, match="tillbook --json was removed"):
        promises.update(snapshot, changed, no_step)
    assert promises.read(snapshot) == grown
    promises.update(snapshot, changed, changelog(STEP))
    assert promises.read(snapshot) == changed


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("Charge.digest", ["Charge.digest", "gives Charge digest"]),
        ("Draw", ["import Draw", "Draw", "Draw.amount", "gives Draw amount"]),
        ("Ledger.pause()", ["Ledger.pause()", "AsyncLedger.pause()", "AsyncLedger.pause() account"]),
        ("Ledger.usage(app=)", ["AsyncLedger.usage() app"]),
        ("mail.port", ["config mail port"]),
        ("GET /v1/runs", ["GET /v1/runs", "GET /v1/runs query=kind"]),
    ],
)
def test_a_step_covers_what_it_names_and_nothing_else(name, lost):
    before = {subject: set() for subject in [*lost, "Charge", "Grant.digest"]}
    found = promises.unannounced(before, {}, changelog(f"**Less is public.** Stop using\n  `{name}`."))
    assert [line.partition(" was removed")[0] for line in found] == ["Charge", "Grant.digest"]


def test_a_line_that_was_deleted_by_hand_is_noticed(tmp_path):
    promises.update(snapshot := tmp_path / "cli.txt", {"tillbook": set(), "tillbook --json": {"switch"}}, "")
    snapshot.write_text(snapshot.read_text().replace("tillbook --json: switch\n", ""))
    with pytest.raises(ValueError, match="edited by hand"):
        promises.read(snapshot)


def breaks_of(before, now):
    return promises.breaks(*(PythonSurface(SimpleNamespace(__all__=["f"], f=f)).promises for f in (before, now)))


@pytest.mark.parametrize(
    ("now", "found"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: None, []),
        (lambda a, b=1: None, ["f() d was removed"]),
        (lambda a, *, b=1, d: None, ["f() b has lost position=2"]),
        (lambda a, /, b=1, *, d: None, ["f() a has lost keyword"]),
        (lambda a, b=2, *, d: None, ["f() b has lost default=1"]),
        (lambda a, b, *, d: None, ["f() b has lost default=1", "f() b is now required"]),
        (lambda a, c=0, b=1, *, d: None, ["f() b has lost position=2"]),
        (lambda a, b=1, *, d, e: None, ["f() e is new, and required"]),
    ],
)
def test_a_changed_signature(now, found):
    assert breaks_of(lambda a, b=1, *, d: None, now) == found


def returning(kinds=("a", "b"), **fields):
    """A function that leads, through its result alone, to a record with these fields and to an enum."""
    module = {"module": "tillbook.planted"}
    inner = msgspec.defstruct("Inner", [("kind", StrEnum("Kind", kinds, **module)), *fields.items()], **module)

    def f() -> list[msgspec.defstruct("Outer", [("inner", inner | None)], **module)]: ...

    return f


@pytest.mark.parametrize(
    ("now", "found"),
    [
        (returning(("a", "b", "c"), amount=int, added=str | None), []),
        (returning(), ["Inner.amount was removed"]),
        (returning(amount=str), ["Inner.amount has lost int"]),
        (returning(amount=int | None), ["Inner.amount is now nullable"]),
        (returning(("a",), amount=int), ["Kind.b was removed"]),
    ],
)
def test_a_changed_result(now, found):
    assert breaks_of(returning(amount=int), now) == found


def test_removals_from_the_real_package(monkeypatch):
    before = today("python")
    monkeypatch.setattr(tillbook, "__all__", [name for name in tillbook.__all__ if name != "Hold"])
    monkeypatch.setattr(tillbook.Throttled, "code", "slow_down")
    monkeypatch.delattr(SyncMethods, "pause")
    [options] = inspect.signature(tillbook.Ledger.usage).parameters["only"].annotation.__args__
    monkeypatch.delitem(options.__annotations__, "app")
    assert promises.breaks(before, SURFACES["python"]()) == [
        "AsyncLedger.usage() app was removed",
        "Ledger.pause() was removed",
        "Throttled has lost code=throttled",
        "import Hold was removed",
    ]


def test_removals_from_the_command_line():
    command = typer.main.get_command(app)
    del command.commands["rates"].commands["list"]
    grant = command.commands["grant"]
    grant.params = [parameter for parameter in grant.params if "--payment-id" not in parameter.opts]
    next(parameter for parameter in grant.params if "--actor" in parameter.opts).required = True
    assert promises.breaks(today("cli"), of_command(command)) == [
        "tillbook grant --actor is now required",
        "tillbook grant --payment-id was removed",
        "tillbook rates list --json was removed",
        "tillbook rates list was removed",
    ]


def test_removals_from_the_configuration():
    kept = [(field.name, field.type, field.default) for field in msgspec.structs.fields(Mail) if field.name != "port"]
    later = msgspec.defstruct("Mail", [*kept, ("reply_to", str), ("subject", str, "")], kw_only=True)
    assert promises.breaks(*(of_setting(types.type_info(section), "mail") for section in (Mail, later))) == [
        "mail port was removed",
        "mail reply_to is new, and required",
    ]


def test_removals_from_the_openapi_document():
    openapi = copy.deepcopy(document())
    paths, schemas = openapi["paths"], openapi["components"]["schemas"]
    del paths["/pay/{id}"]["post"], schemas["Line"]["properties"]["rate"]
    del schemas["GrantArguments"]["properties"]["draw_order"]
    paths["/v1/runs"]["get"]["parameters"].append({"name": "new", "in": "query", "required": True, "schema": {}})
    paths["/v1/size"]["get"]["description"] = "Roles: admin, gateway."
    paths["/v2/new"] = {"post": paths["/v1/holds"]["post"]}
    schemas["GrantArguments"]["required"].append("payment_id")
    schemas["Error"]["properties"]["code"]["enum"].remove("throttled")
    schemas["Balance"]["properties"] |= {"held": {"anyOf": [{"type": "integer"}, {"type": "null"}]}, "added": {}}
    schemas["Balance"]["required"].append("added")
    found = promises.breaks(today("http"), HttpSurface(openapi).promises)
    assert [line for line in found if not line.startswith("POST /pay/{id} ")] == [
        "GET /v1/runs query=new is new, and required",
        "GET /v1/size has lost role=read-only",
        "gives Balance held is now nullable",
        "gives Error code has lost 'throttled'",
        "gives Line rate was removed",
        "takes GrantArguments draw_order was removed",
        "takes GrantArguments payment_id is now required",
    ]
    assert "POST /pay/{id} was removed" in found
