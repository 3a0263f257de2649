"""Sending an event as a Standard Webhook."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import aiohttp
import msgspec
import standardwebhooks

from tillbook.config.services import Webhook
from tillbook.core.outbox.jobs.deliveries import SEND_TIMEOUT, AskedToWait, Gone
from tillbook.core.outbox.records import Message
from tillbook.errors import Outage, Refusal
from tillbook.outside import untrusted

_TRY_LATER = (408, 429, 502, 503, 504)
_LONGEST_WAIT = timedelta(days=1)


async def send(webhook: Webhook, row: Message) -> None:
    """Post an event to a webhook. Errors never quote the URL, which may hold a secret."""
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
            status, retry_after = answer.status, answer.headers.get("retry-after", "")
    except aiohttp.InvalidURL:
        raise Refusal("The webhook's URL is malformed.") from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise untrusted("The receiver", error.certificate_error) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Outage(f"The receiver cannot be reached ({type(error).__name__}).") from None
    if 200 <= status < 300:
        return
    if status == 410:
        raise Gone
    if status >= 400 and (wait := _asked_wait(retry_after, now)):
        raise AskedToWait(
            f"The receiver answered {status}, with Retry-After.", wait, is_failure=status not in _TRY_LATER
        )
    raise (Outage if status in _TRY_LATER else Refusal)(f"The receiver answered {status}.")


def _asked_wait(retry_after: str, now: datetime) -> timedelta | None:
    """Read a Retry-After header, which has either seconds or a date."""
    with suppress(ValueError, TypeError):
        seconds = (
            int(retry_after) if retry_after.isdecimal() else (parsedate_to_datetime(retry_after) - now).total_seconds()
        )
        return timedelta(seconds=min(max(seconds, 0), _LONGEST_WAIT.total_seconds()))
    return None
