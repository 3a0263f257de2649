"""An agent that works until it is done, or until its run has spent 5 cents.

OPENAI_API_KEY=… python examples/capped_agent.py "Plan a bakery's first week"
"""

import os
import sys
from uuid import uuid4

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

from tillbook import BudgetExceeded, Ledger, format_usd, usd

MODEL = "gpt-4o"
MAX_OUTPUT = 1000


def work(ledger: Ledger, task: str, run: str) -> None:
    provider = OpenAI()
    messages: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": "Take one step at a time. End with DONE when no step is left."},
        {"role": "user", "content": task},
    ]
    while True:
        request = {"model": MODEL, "messages": messages, "max_completion_tokens": MAX_OUTPUT}
        with ledger.meter("lab", request=request, run=run) as call:
            response = provider.chat.completions.create(
                model=MODEL, messages=messages, max_completion_tokens=MAX_OUTPUT
            )
            call.settle(response=response)
        print(step := response.choices[0].message.content or "")
        if step.rstrip(". \n").endswith("DONE"):
            return
        messages += [{"role": "assistant", "content": step}, {"role": "user", "content": "Go on."}]


with Ledger(os.environ.get("TILLBOOK_DATABASE", "tillbook.db"), token=os.environ.get("TILLBOOK_TOKEN")) as ledger:
    ledger.create_account("lab", credit_limit="unlimited")
    ledger.set_budget("each-run", account="lab", per="run", limit=usd("0.05"), window="lifetime")

    run = uuid4().hex
    try:
        work(ledger, " ".join(sys.argv[1:]) or "Plan a bakery's first week.", run)
    except BudgetExceeded as refusal:
        print(f"Stopped: {refusal}")
    [total] = ledger.usage(account="lab", run=run)
    print(f"Calls: {total.calls}. Billed: {format_usd(total.amount)}.")
