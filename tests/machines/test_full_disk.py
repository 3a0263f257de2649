"""SQLite runs out of room: writes are refused, nothing is damaged, and the same process goes on once there is room."""

import subprocess

import pytest

from tests.processes import python
from tests.support import run_sql
from tillbook import Ledger

ROOM = 4 * 2**20

WRITER = """
    import itertools, resource, sys
    from tillbook import Ledger, TillbookError

    path, limit = sys.argv[1:]
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Ledger(path, background=False) as ledger:
        hold = ledger.reserve("acme", amount=9)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit) or most, most))
        for booked in itertools.count():
            try:
                ledger.charge("acme", amount=1, idempotency_key=str(booked))
            except TillbookError as refusal:
                print(booked, ledger.balance("acme").balance, refusal.code, refusal)
                break
        input()
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        print(ledger.charge("acme", amount=1, idempotency_key=str(booked)).replayed)
        ledger.settle(hold.id, amount=7)
"""


@pytest.fixture(params=["a small file system", "a limit on files"])
def disk(request, tmp_path):
    """The writer's limit on a file's size, and what SQLite calls the failure."""
    if request.param == "a limit on files":
        yield ROOM // 4, "disk I/O error"
        return
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={ROOM}", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield 0, "disk is full"
    subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk_refuses_cleanly_and_works_again_with_room(disk, tmp_path):
    (limit, cause), path, ballast = disk, str(tmp_path / "ledger.db"), tmp_path / "ballast"
    with Ledger(path, background=False) as ledger:
        ledger.create_account("acme", credit_limit="unlimited")
    ballast.write_bytes(bytes(ROOM // 4))

    with python(WRITER, path, limit) as writer:
        booked, balance, code, message = writer.stdout.readline().split(maxsplit=3)
        assert (code, cause in message, path in message) == ("unavailable", True, True)
        assert -int(balance) == int(booked) > 0
        assert run_sql(path, "pragma integrity_check") == [("ok",)]
        assert run_sql(path, "select count(*) from charges") == [(int(booked),)]
        ballast.unlink()
        assert (writer.communicate("\n", timeout=30)[0], writer.returncode) == ("False\n", 0)

    with Ledger(path, background=False) as ledger:
        balance = ledger.balance("acme")
        assert (balance.balance, balance.held, ledger.audit().problems) == (-int(booked) - 1 - 7, 0, [])
