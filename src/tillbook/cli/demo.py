"""`tillbook demo`"""

import asyncio
import signal
from contextlib import suppress
from itertools import count
from typing import Annotated

import typer

from tillbook.cli.output import STATEMENT, print_table
from tillbook.cli.shell import Verbs
from tillbook.client.async_ledger import AsyncLedger
from tillbook.money.amounts import format_usd, usd

app = Verbs()

_CREDIT = usd("0.025")
_STAYS_UP = """
The server has a month of sample data, and stays up until Ctrl-C.

  Console  {demo.console}
  Portal   {demo.portal}

acme has another $1. Try:

  curl {url} \\
    -H 'Authorization: Bearer {secret}' \\
    -d '{{"model": "{model}", "stream": true, "max_tokens": 9, "messages": []}}'
  tillbook --database {demo.database} statement acme

The admin token is {demo.token}
"""


@app.command()
def demo(leave: Annotated[bool, typer.Option("--exit", help="Do not stay up.")] = False) -> None:
    """Watch a customer's credit run out through the proxy, then try the console and the portal. It keeps nothing."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # Either way, its folder is removed.
    with suppress(KeyboardInterrupt):
        asyncio.run(_demo(stays_up=not leave))


async def _demo(stays_up: bool) -> None:
    from tillbook.server.demo.server import MODEL, PROVIDER, demo_server

    async with demo_server() as demo, AsyncLedger(demo.database, spool=False, background=False) as ledger:
        await ledger.grant("acme", _CREDIT, reason="welcome")
        secret, url = (await ledger.create_key("acme")).secret, f"{demo.url}/proxy/{PROVIDER}/v1/chat/completions"
        print(f"acme has {format_usd(_CREDIT)}, and calls {url}")
        print("The provider is a stand-in on this machine: no model runs, and no money is spent.\n")
        await _call_until_refused(url, secret, MODEL)
        print("\nStatement of acme")
        print_table([entry async for entry in ledger.entries("acme")], STATEMENT)
        if stays_up:
            await ledger.grant("acme", usd(1), reason="to play with")
            print(_STAYS_UP.format(url=url, secret=secret, model=MODEL, demo=demo), flush=True)
            await asyncio.Future()


async def _call_until_refused(url: str, secret: str | None, model: str) -> None:
    import aiohttp

    request = {"model": model, "messages": [{"role": "user", "content": "What does a till do?"}]}
    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {secret}"}) as session:
        for number in count(1):
            async with session.post(url, json=request) as answer:
                body, headers = await answer.json(), answer.headers
            if not answer.ok:
                print(f"Call {number}: {answer.status}. {body['error']['message']}")
                return
            tokens, limit = body["usage"]["completion_tokens"], int(headers["x-tillbook-max-output-tokens"])
            amount, left = (format_usd(int(headers[f"x-tillbook-{name}"])) for name in ("amount", "available"))
            cut = ". The answer was cut short where the credit ran out." if tokens >= limit else ""
            print(f"Call {number}: {tokens} tokens for {amount}, leaving {left}{cut}")
