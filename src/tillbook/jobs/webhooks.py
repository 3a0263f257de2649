"""Sending an event as a Standard Webhook."""

from datetime import UTC, datetime

import aiohttp
import msgspec
import standardwebhooks

from tillbook.config.services import Webhook
from tillbook.errors import Outage, Refusal
from tillbook.jobs.deliveries import SEND_TIMEOUT
from tillbook.rules.outbox_records import Message

_TRY_LATER = (408, 429, 502, 503, 504)


async def send(webhook: Webhook, row: Message) -> None:
    """Errors never quote the URL, which may hold a secret."""
    # The real time, whatever the ledger's clock says: the receiver checks it against its own.
    now, body = datetime.now(UTC), msgspec.json.encode(row.body).decode()
    headers = {
        "content-type": "application/json",
        "webhook-id": row.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(row.id, now, body),
    }
    timeout = aiohttp.ClientTimeout(total=SEND_TIMEOUT)
    try:
        request = aiohttp.request(
            "POST", webhook.url, data=body, headers=headers, timeout=timeout, allow_redirects=False
        )
        async with request as answer:
            status = answer.status
    except aiohttp.InvalidURL:
        raise Refusal("The webhook's URL is malformed.") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Outage(f"The receiver cannot be reached ({type(error).__name__}).") from None
    if not 200 <= status < 300:
        raise (Outage if status in _TRY_LATER else Refusal)(f"The receiver answered {status}.")
