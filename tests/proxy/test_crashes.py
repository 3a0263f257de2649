"""Calls whose process is killed. No test here waits for the heartbeat that comes after 10 seconds."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from tests import servers
from tests.proxy.apis import CHAT, CLAUDE, GEMINI, LOCAL
from tests.proxy.till import Till, read_until
from tests.support import MINI, Clock, eventually, run_sql
from tillbook import Ledger, Usage
from tillbook.cli.main import app


def test_after_kill_9_no_stream_is_free_and_one_item_lists_every_call(provider, tmp_path, url):
    (config := tmp_path / "tillbook.toml").write_text(f"""
        pricing.models."local/llama" = {{input_mtok = "1", output_mtok = "100"}}
        providers.local.base_url = "{provider.url}/local"
        proxy.heartbeat_seconds = 300
    """)
    clock = Clock(datetime.now(UTC))
    with (
        servers.server_process(url, before=("--config", config)) as (process, server),
        Ledger(url, clock=clock, background=False) as ledger,
        servers.client(server, None) as http,
    ):
        tills = [Till(ledger, http, url, name, "10") for name in ("silent", "talking", "waiting")]
        with ExitStack() as calls:
            for till, events in zip(tills, (0, 2), strict=False):
                provider.will_pause(after=events)
                calls.enter_context(till.stream(LOCAL))
                eventually(lambda till=till: till.holds()[0].usage_so_far)
            provider.will(before=provider.gate())
            calls.enter_context(ThreadPoolExecutor(1)).submit(tills[2].post, LOCAL)
            eventually(lambda: len(provider.seen) == 3)
            process.kill()
            assert process.wait() == -9
        holds = [till.holds()[0].id for till in tills]
        clock.advance(minutes=20)
        ledger.run_due()

        billed = [[(c.estimated, c.usage.input_tokens > 0, c.amount > 0) for c in till.charges()] for till in tills]
        assert billed == [[(True, True, True)], [(True, True, True)], []]
        [review] = ledger.reviews()
        assert (review.kind, "Unsettled, in 3 accounts: 3 calls." in review.message) == ("expired_calls", True)
        listed = CliRunner().invoke(app, ["--database", url, "review", "holds", review.id, "--json"]).stdout
        assert [hold["id"] for hold in json.loads(listed)] == holds
        assert ledger.audit().problems == []


def test_an_item_keeps_its_holds_until_each_call_is_accounted_for_and_then_closes(funded, clock, url):
    holds = [funded.meter("acme", model=MINI, input_tokens=10).__enter__().hold for _ in range(3)]
    for _ in range(2):
        clock.advance(days=31)
        funded.run_due()
    [review], usage = funded.reviews(), Usage(input_tokens=10_000)
    funded.settle(holds[0].id, usage=usage)
    funded.release(holds[1].id)
    assert [hold.id for hold in funded.review_holds(review.id)] == [holds[2].id]
    funded.correct(holds[2].id, usage=usage, reason="from the provider's log")
    clock.advance(days=367)
    funded.run_due()
    assert (list(funded.reviews()), run_sql(url, "select id from holds")) == ([], [])


@pytest.mark.parametrize(("api", "events"), [(CHAT, 0), (CLAUDE, 1), (GEMINI, 1)])
def test_wrap_notes_the_prompt_once_the_provider_answers(till, provider, api, events):
    gate = provider.will_pause(after=events)
    client = till.ledger.wrap(api.client(provider.url, "sk-own"), account=till.account)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(api.ask, client, stream=True)
        try:
            eventually(lambda: any(hold.amount_so_far for hold in till.holds()), seconds=8)
        finally:
            gate.set()
        asking.result()
    till.assert_exact()


def test_meter_notes_its_first_chunk_without_waiting_for_the_ledger(tmp_path, clock):
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [{"delta": {"content": "Hi"}}]}
    with Ledger(database := tmp_path / "ledger.db", clock=clock, background=False) as ledger:
        ledger.create_account("acme", credit_limit="unlimited")
        with ledger.meter("acme", model=MINI, input_tokens=10_000) as call, closing(sqlite3.connect(database)) as lock:
            lock.execute("begin immediate")
            clock.advance(minutes=1)  # The model thought for so long that a heartbeat is due.
            call.feed(chunk)
            lock.rollback()
            eventually(
                lambda: ledger.get_hold(call.hold.id).usage_so_far == Usage(input_tokens=10_000, output_tokens=1)
            )
            assert ledger.get_hold(call.hold.id).provider_request_id == "chatcmpl-1"


def test_the_proxys_first_bytes_do_not_wait_for_the_heartbeat(till, provider):
    with closing(sqlite3.connect(till.database, check_same_thread=False)) as lock:
        gate = provider.will_pause(after=2, before=lambda: lock.execute("begin immediate"))
        with till.stream(CHAT) as answer:
            read_until(pieces := answer.iter_bytes(), "data:")
            lock.rollback()
            eventually(lambda: till.holds()[0].amount_so_far, seconds=8)
            gate.set()
            list(pieces)
    till.assert_exact()
