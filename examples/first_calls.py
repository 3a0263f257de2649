"""Give a customer credit, meter three calls to three providers, and print the statement.

The responses are written out here, so this needs no provider key.
"""

from typing import Any

from tillbook import Ledger, format_usd, usd

QUESTION = [{"role": "user", "content": "What does a till do?"}]

CALLS: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    (
        "openai/gpt-4o-mini",
        {"messages": QUESTION, "max_completion_tokens": 500},
        {"id": "chatcmpl-1", "usage": {"prompt_tokens": 14, "completion_tokens": 320}},
    ),
    (
        "anthropic/claude-sonnet-4-5",
        {"messages": QUESTION, "max_tokens": 1000},
        {"id": "msg_1", "type": "message", "usage": {"input_tokens": 15, "output_tokens": 410}},
    ),
    (
        "google/gemini-2.5-flash",
        {"contents": "What does a till do?"},
        {"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 280, "thoughtsTokenCount": 650}},
    ),
]

with Ledger(":memory:", config={"pricing": {"markup_bps": 550}}) as ledger:
    ledger.create_account("acme")
    ledger.grant("acme", usd("10"), reason="welcome")

    for model, request, response in CALLS:
        hold = ledger.reserve("acme", model=model, request=request)
        charge = ledger.settle(hold.id, response=response)
        print(f"{model}: held {format_usd(hold.amount)}, billed {format_usd(charge.amount)}")

    print("\nStatement of acme")
    for entry in ledger.entries("acme"):
        what = ledger.get_charge(entry.charge_id).model if entry.charge_id else entry.reason
        print(f"{entry.kind:<8}{what:<30}{format_usd(entry.amount):>12}{format_usd(entry.balance_after):>12}")
