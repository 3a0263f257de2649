import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.responses import Response, StreamingResponse

from tests.postgres_server import free_port, is_listening
from tests.processes import python
from tests.servers import client, in_thread, serving
from tests.support import chat_response, eventually
from tillbook import Ledger, usd

ROOT = Path(__file__).parents[1]


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def provider(monkeypatch):
    """In OpenAI's place. It fails when told "fail", and its stream stops halfway when told "stall"."""
    app = FastAPI()

    async def chunks(response, stalls):
        for word in ("It ", "counts."):
            yield f"data: {json.dumps({'model': response['model'], 'choices': [{'delta': {'content': word}}]})}\n\n"
            await asyncio.sleep(60 if stalls else 0)
        yield f"data: {json.dumps(response | {'choices': []})}\n\ndata: [DONE]\n\n"

    @app.post("/chat/completions")
    def complete(request: dict):
        said = request["messages"][-1]["content"]
        response = chat_response(10, request["max_completion_tokens"], request["model"])
        if said == "fail":
            return Response(status_code=400)
        if request.get("stream"):
            return StreamingResponse(chunks(response, said == "stall"), media_type="text/event-stream")
        return response | {"choices": [{"message": {"content": "DONE" if said == "rest" else "It counts."}}]}

    with in_thread(app) as url:
        for name, value in {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "stand-in", "no_proxy": "*"}.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("TILLBOOK_DATABASE", url := str(tmp_path / "ledger.db"))
    return url


def test_first_calls():
    assert re.search(
        r"charge +google/gemini-2.5-flash +-\$0.002455 +\$9.990805\n$", run(ROOT / "examples/first_calls.py")
    )


def test_metered_stream():
    assert run(ROOT / "examples/metered_stream.py").endswith("Left this month: $0.009942\n")


def test_chat_app(provider, url):
    serve = "import sys, uvicorn; uvicorn.run('chat_app:app', app_dir=sys.argv[1], port=int(sys.argv[2]))"
    with python(serve, ROOT / "examples", port := free_port()), Ledger(url, background=False) as ledger:
        app = client(f"http://127.0.0.1:{port}", None)
        eventually(lambda: is_listening(port))

        def chat(user, message="What does a till do?"):
            return app.stream("POST", "/chat", json={"message": message}, headers={"x-user": user})

        def whole(*arguments):
            with chat(*arguments) as answer:
                return answer.status_code, answer.read().decode()

        answers = [whole("ann") for _ in range(9)]
        assert (answers[0], answers[-1][0], "each-user" in answers[-1][1]) == ((200, "It counts."), 402, True)
        assert usd("0.249") < ledger.budgets("team", user="ann")[0].spent <= usd("0.25")

        with chat("bob", "stall") as answer:
            assert next(answer.iter_text()) == "It "
        [left_early] = eventually(lambda: [charge for charge in ledger.charges("team") if charge.user == "bob"])
        assert left_early.estimated
        assert (whole("cy", "fail")[0], ledger.balance("team").held) == (500, 0)
        assert ledger.balance("team").balance == usd(20) - ledger.usage()[0].amount


def test_capped_agent(provider, url):
    runaway = run(ROOT / "examples/capped_agent.py")
    assert re.search(r"Stopped: .*each-run.*\nCalls: 4. Billed: \$0.0401.\n$", runaway)
    assert run(ROOT / "examples/capped_agent.py", "rest") == "DONE\nCalls: 1. Billed: $0.010025.\n"


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="it needs curl and jq")
def test_gateway(provider, funded, url, clock):
    env = {"TILLBOOK_TOKEN": funded.create_token("edge", role="gateway").secret}
    env["CUSTOMER_KEY"] = funded.create_key("acme").secret

    def ask(question):
        command = [ROOT / "examples/gateway.sh", question]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout + done.stderr

    with serving(url, clock=clock) as env["TILLBOOK_URL"]:
        assert ask('A "till"\\n?') == (0, "It counts.\nBilled 302 micro-dollars to acme.\n")
        assert ask("fail")[0] == 1
        assert (funded.balance("acme").balance, funded.balance("acme").held) == (usd(10) - 302, 0)
        funded.pause("acme")
        assert ask("And now?") == (1, "Account 'acme' is paused; resume it to allow new calls.\n")
