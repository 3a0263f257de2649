"""A chat product that sells the plans of plans.toml. docs/guides/pricing.md shows how to run it."""

import os
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse, RedirectResponse
from openai import OpenAI

from tillbook import Ledger, TillbookError

app, provider = FastAPI(), OpenAI()
ledger = Ledger(os.environ["TILLBOOK_DATABASE"], token=os.environ.get("TILLBOOK_TOKEN"))
FromLogin = Annotated[str, Header()]  # A real app takes the account and the user from its login.
Text = Annotated[str, Body(embed=True)]


@app.post("/signup")
def signup(x_account: FromLogin, email: Text) -> str | None:
    return ledger.create_account(x_account, email=email).plan


@app.post("/chat")
def chat(x_account: FromLogin, x_user: FromLogin, model: Text, message: Text) -> str | None:
    completions = ledger.wrap(provider, account=x_account, user=x_user).chat.completions
    answer = completions.create(model=model, messages=[{"role": "user", "content": message}], max_tokens=1000)
    return answer.choices[0].message.content


@app.get("/billing")
def billing(x_account: FromLogin, request: Request) -> RedirectResponse:
    return RedirectResponse(ledger.portal_link(x_account, return_url=str(request.base_url)).url)


@app.exception_handler(TillbookError)
def refused(request: Request, error: TillbookError) -> JSONResponse:
    wait = getattr(error, "retry_after", None)
    return JSONResponse({"code": error.code}, error.status, {"Retry-After": str(wait)} if wait else None)
