"""Sending an event by SMTP."""

import ssl
from email.message import EmailMessage
from email.utils import format_datetime

import aiosmtplib

from tillbook.config.services import Mail
from tillbook.core.outbox.jobs.deliveries import SEND_TIMEOUT, log
from tillbook.core.outbox.records import Message
from tillbook.errors import Outage, Refusal
from tillbook.outside import untrusted


async def send(mail: Mail, row: Message) -> None:
    """Send an event as a mail. Users' text goes in the body alone, where it cannot become a header."""
    facts = {name: value for name, value in row.body["data"].items() if value is not None}
    letter = EmailMessage()
    letter["From"], letter["To"], letter["Date"] = mail.sender, ", ".join(mail.to), format_datetime(row.created_at)
    letter["Subject"], letter["Message-ID"] = f"Tillbook: {row.body['type']}", f"<{row.id}@tillbook.invalid>"
    details = "".join(f"{name}: {value}\n" for name, value in facts.items() if name != "message")
    letter.set_content(f"{facts['message']}\n\n{details}\nThese amounts are in micro-dollars.\n")
    try:
        refused, _ = await aiosmtplib.send(
            letter,
            hostname=mail.host,
            port=mail.port,
            username=mail.username,
            password=mail.password,
            use_tls=mail.security == "tls",
            start_tls=mail.security == "starttls",
            timeout=SEND_TIMEOUT,
        )
    except OSError as error:
        for failure in (error, error.__cause__):
            if isinstance(failure, ssl.SSLCertVerificationError):
                raise untrusted("The mail server", failure) from None
        raise Outage(f"The mail server cannot be reached ({type(error).__name__}).") from None
    except aiosmtplib.SMTPException as error:
        first = error.recipients[0] if isinstance(error, aiosmtplib.SMTPRecipientsRefused) else error
        code = str(first.code) if isinstance(first, aiosmtplib.SMTPResponseException) else ""
        cause = f"The mail server refused it: {_one_line(f'{code} {first.message}')}"
        raise (Outage if code.startswith("4") else Refusal)(cause) from None
    # Another try would reach the others twice.
    for address, answer in refused.items():
        log.warning("The mail server refused %s for %s: %s", address, row.id, _one_line(str(answer)))


def _one_line(answer: str) -> str:
    """Reduce a mail server's answer to one short, printable line, because it will be stored and shown."""
    return "".join(filter(str.isprintable, " ".join(answer.split())))[:200]
