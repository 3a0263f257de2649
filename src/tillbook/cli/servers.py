"""`tillbook serve`, `worker` and `init`."""

import asyncio
import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from tillbook.cli.shell import DEFAULT_CONFIG, Shell, Verbs
from tillbook.client.async_ledger import is_server
from tillbook.errors import InvalidRequest

app = Verbs()

_NEXT_STEPS = """
Tillbook is starting at {url}. Try this in another terminal:

  export TILLBOOK_TOKEN={token}
  api() {{ curl -sS "{url}/v1$1" -H "Authorization: Bearer $TILLBOOK_TOKEN" "${{@:2}}"; echo; }}
  api /accounts -d '{{"id": "acme"}}'
  api /accounts/acme/grants -d '{{"amount": 10000000, "reason": "welcome"}}'
  api /charges -d '{{"account": "acme", "model": "openai/gpt-4o-mini", "usage": {{"input_tokens": 9000}}}}'
  api /accounts/acme/balance

{about_token} It also signs you in at {url}/console.
Every route is in {url}/openapi.json.
"""


@app.verb(has_json=False)
def serve(
    shell: Shell,
    host: Annotated[str, typer.Option(help="0.0.0.0 opens it to other machines.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8400,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Processes.")] = 1,
) -> None:
    """Serve the HTTP API, and do the background work."""
    from tillbook.server import processes

    target = shell.target
    given = os.environ.get("TILLBOOK_ADMIN_TOKEN", "").strip()
    database = _shared(target.database)
    processes.check_port(host, port)
    secret = asyncio.run(processes.first_token(database, target.config, given))
    if secret:
        token, about_token = secret, "That admin token is shown only this once."
    elif given:
        token, about_token = "$TILLBOOK_ADMIN_TOKEN", "Set that variable there too."
    else:
        token, about_token = "YOUR_TOKEN", "`tillbook token create me --role admin` makes a new token."
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    print(_NEXT_STEPS.format(url=url, token=token, about_token=about_token), flush=True)
    processes.serve(database, target.config, host, port, workers)


@app.verb(has_json=False)
def worker(shell: Shell) -> None:
    """Do the background work alone. Several workers and servers may share a database."""
    from tillbook.server import processes

    target = shell.target
    asyncio.run(processes.work(_shared(target.existing()), target.config))


@app.verb(has_json=False)
def init(shell: Shell, path: Annotated[Path, typer.Argument(help="Where to write it.")] = DEFAULT_CONFIG) -> None:
    """Write a configuration file that explains each setting."""
    try:
        with path.open("xb") as file:
            file.write((files("tillbook.cli") / "template.toml").read_bytes())
    except OSError as error:
        raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from None
    print(f"Wrote {path}. Everything in it is switched off until you remove the # before it.")


def _shared(database: str) -> str:
    if is_server(database) or database.endswith(":memory:"):
        raise InvalidRequest("This needs a SQLite file or a postgresql:// URL as its --database.")
    return database
