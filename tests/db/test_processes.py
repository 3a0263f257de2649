"""Several processes on one database, and processes that end badly."""

import time
from collections import Counter
from contextlib import ExitStack

from tests.processes import python, start_together
from tests.support import run_sql
from tillbook import Ledger, usd


def race(script, url, count=4):
    with ExitStack() as stack:
        return start_together([stack.enter_context(python(script, url)) for _ in range(count)])


def test_four_processes_racing_for_the_last_credit_admit_exactly_what_fits(ledger, url):
    ledger.grant("acme", 7 * 300 + 6, reason="top-up")
    script = """
        import asyncio, sys
        from tillbook import AsyncLedger, InsufficientCredit

        async def main():
            async with AsyncLedger(sys.argv[1]) as ledger:
                async def caller():
                    admitted = 0
                    try:
                        while await ledger.reserve("acme", amount=7, ttl=93_600):
                            admitted += 1
                    except InsufficientCredit:
                        return admitted
                input("ready\\n")
                print(sum(await asyncio.gather(*(caller() for _ in range(4)))))

        asyncio.run(main())
    """
    assert sum(map(int, race(script, url))) == 300
    assert run_sql(url, "select held from accounts") == [(2100,)]


def test_processes_that_start_on_an_empty_database_at_once_all_open_it(url):
    script = """
        import sys
        from tillbook import Ledger
        input("ready\\n")
        with Ledger(sys.argv[1]) as ledger:
            ledger.create_account("acme")
            ledger.grant("acme", 1, reason="each")
            ledger.grant("acme", 100, reason="once", kind="purchased", payment_id="pay_1")
    """
    race(script, url)
    with Ledger(url) as ledger:
        assert (ledger.balance("acme").balance, ledger.audit().problems) == (104, [])
    assert run_sql(url, "select count(*) from price_books") == [(1,)]


def test_after_kill_9_under_load_every_acknowledged_write_is_there_once(url):
    script = """
        import asyncio, itertools, os, sys
        from tillbook import AsyncLedger

        async def main():
            async with AsyncLedger(sys.argv[1]) as ledger:
                async def caller(name):
                    for n in itertools.count():
                        call = f"{sys.argv[2]}-{name}-{n}"
                        hold = await ledger.reserve("acme", amount=9, request_id=call)
                        await ledger.settle(hold.id, amount=7)
                        os.write(1, f"{call}\\n".encode())
                await asyncio.gather(*map(caller, range(32)))

        asyncio.run(main())
    """
    with Ledger(url) as ledger:
        ledger.create_account("acme")
        ledger.grant("acme", usd(1000), reason="top-up")
    acknowledged = []
    for life in range(3):
        with python(script, url, life) as process:
            acknowledged += [process.stdout.readline().strip() for _ in range(300)]
            time.sleep(0.007 * life)
            process.kill()
            acknowledged += process.stdout.read().split()

    with Ledger(url) as ledger:
        billed = Counter(charge.request_id for charge in ledger.charges("acme"))
        assert {billed[call] for call in acknowledged} == set(billed.values()) == {1}
        assert (ledger.balance("acme").balance, ledger.audit().problems) == (usd(1000) - 7 * len(billed), [])


def test_a_ledger_survives_forks_while_its_threads_are_writing(url):
    script = """
        import os, sys, threading
        from tillbook import Ledger

        ledger = Ledger(sys.argv[1])
        ledger.create_account("acme")

        def write(times):
            for _ in range(times):
                ledger.grant("acme", 1, reason="write")

        writer = threading.Thread(target=write, args=(200,))
        writer.start()
        children = []
        for _ in range(4):
            if not (child := os.fork()):
                write(25)
                ledger.close()
                os._exit(0)
            children.append(child)
        writer.join()
        print([os.waitpid(child, 0)[1] for child in children], ledger.balance("acme").balance, ledger.audit().ok)
    """
    with python(script, url) as process:
        assert process.communicate(timeout=60)[0] == "[0, 0, 0, 0] 300 True\n"


def test_a_ledger_left_open_lets_the_interpreter_exit_and_serves_its_last_threads(url):
    script = """
        import sys, threading
        from tillbook import Ledger

        ledger = Ledger(sys.argv[1])
        ledger.create_account("acme")

        def late():
            threading.main_thread().join()
            print(ledger.grant("acme", 5, reason="late").balance_after)

        threading.Thread(target=late).start()
    """
    with python(script, url) as process:
        assert (process.communicate(timeout=60)[0], process.returncode) == ("5\n", 0)


FIRST_WRITE = """
    import sys
    from tillbook import Ledger

    with Ledger(sys.argv[1], background=False) as ledger:
        before = set(sys.modules)
        ledger.create_account("acme")
        print(sorted(set(sys.modules) - before))
"""


def test_the_first_write_imports_nothing_since_a_fork_during_an_import_can_hang(tmp_path):
    Ledger(path := tmp_path / "ledger.db", background=False).close()
    with python(FIRST_WRITE, path) as process:
        assert process.communicate(timeout=60)[0] == "[]\n"
