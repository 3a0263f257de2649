"""Events by mail, to a real SMTP server."""

import pytest
from aiosmtpd.smtp import AuthResult

from tests.server.receivers import Mailbox, self_signed
from tillbook import Ledger


@pytest.fixture
def mailbox():
    return Mailbox()


@pytest.fixture
def attempt(url, mailbox, clock):
    """Tries to mail one event, and answers with what is left in the outbox."""

    def attempt(**settings):
        clock.advance(hours=24)
        with Ledger(url, config={"mail": mailbox.settings | settings}, clock=clock, background=False) as ledger:
            ledger.record(ledger.create_account("Bcc: 株式会社").id, amount=1_500_000, idempotency_key="once")
            ledger.run_due()
            return [(row.attempts, row.error) for row in ledger.outbox()]

    return attempt


def test_an_event_reaches_every_recipient(mailbox, attempt):
    with mailbox.listening():
        assert attempt(sender="Café <till@example.com>") == []
    [(recipients, letter)] = mailbox.letters
    assert (recipients, letter["subject"]) == (["ops@example.com", "cfo@example.com"], "Tillbook: balance.debt")
    assert letter.get_content().startswith("Account 'Bcc: 株式会社' is in debt, at -$1.50.")


def test_mail_has_its_own_filter(mailbox, attempt):
    with mailbox.listening():
        assert (attempt(events=["outbox.dead"]), mailbox.letters) == ([], [])


def test_only_a_permanent_refusal_spends_an_attempt(mailbox, attempt):
    assert attempt() == [(0, "The mail server cannot be reached (SMTPConnectError).")]
    with mailbox.listening():
        mailbox.reply = "451 Later"
        assert attempt() == [(0, "The mail server refused it: 451 Later")]
        mailbox.reply = "554 Spam"
        assert attempt() == [(1, "The mail server refused it: 554 Spam")]
        mailbox.reply, mailbox.unknown = "250 OK", set(mailbox.settings["to"])
        assert attempt() == [(2, "The mail server refused it: 550 No such user")]


def test_a_recipient_that_is_refused_while_others_get_the_mail_is_logged(mailbox, attempt, caplog):
    mailbox.unknown = {"cfo@example.com"}
    with mailbox.listening():
        assert attempt() == []
    assert "refused cfo@example.com" in caplog.text


@pytest.mark.parametrize(("security", "option"), [("starttls", "tls_context"), ("tls", "ssl_context")])
def test_an_untrusted_certificate_is_named_and_is_no_outage(mailbox, attempt, tmp_path, monkeypatch, security, option):
    context, certificate = self_signed(tmp_path)
    with mailbox.listening(**{option: context}):
        [(attempts, error)] = attempt(security=security)
        assert (attempts, "certificate is not trusted (self" in error, mailbox.letters) == (1, True, [])
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (attempt(security=security), len(mailbox.letters)) == ([], 1)


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_a_login(mailbox, attempt):
    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"right", handled=False)

    with mailbox.listening(authenticator=check, auth_require_tls=False):
        [(_, error)] = attempt(username="till", password="right", security="starttls")
        assert "STARTTLS" in error, "it never falls back to plain text"
        [(_, error)] = attempt(username="till", password="wrong")
        assert ("535" in error, "wrong" in error, mailbox.letters) == (True, False, [])
        assert attempt(username="till", password="right") == []
