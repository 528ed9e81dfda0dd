"""Talks to the mail server."""

import smtplib
import socket
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import format_datetime

from apps.alerts.models import Mail, MailServer
from qaplatform import tls

SMTP_TIMEOUT_S = 20
Refused = dict[str, tuple[int, bytes]]  # the server's answer, by address


def _message(server: MailServer, mail: Mail, addresses: list[str]) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = server.sender, ", ".join(addresses), mail.subject
    message["Date"] = format_datetime(mail.created_at)
    message["Message-ID"] = f"<{mail.message_id}@{server.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(mail.body, cte="quoted-printable")
    return message


def _connect(server: MailServer) -> smtplib.SMTP:
    own_name = socket.gethostname()  # left to itself, smtplib waits for DNS
    if server.security == MailServer.Security.TLS:
        context = tls.client_context(authority_pem=server.authority)
        return smtplib.SMTP_SSL(server.host, server.port, own_name, timeout=SMTP_TIMEOUT_S, context=context)
    return smtplib.SMTP(server.host, server.port, own_name, timeout=SMTP_TIMEOUT_S)


def send(server: MailServer, mail: Mail, addresses: list[str]) -> Refused:
    """Send the mail, and return the addresses that the server refused.

    Raises OSError, which includes smtplib's errors, or ValueError for text that SMTP cannot carry.
    """
    with closing(_connect(server)) as session:
        if server.security == MailServer.Security.STARTTLS:
            session.starttls(context=tls.client_context(authority_pem=server.authority))
        if server.username:
            session.login(server.username, server.password)
        try:
            refused = session.send_message(_message(server, mail, addresses), server.sender, addresses)
        except smtplib.SMTPRecipientsRefused as error:
            # At a 421 smtplib gives up, and the addresses it had not come to have no mail either.
            refused = dict.fromkeys(addresses, (421, b"not tried")) | error.recipients
        with suppress(OSError):  # the mail is accepted, so a rude goodbye must not send it again
            session.quit()
        return refused


def answer(code: int, text: bytes | str) -> str:
    """The server's reply as text, such as "550 No such user"."""
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"


def explain(server: MailServer, error: Exception) -> str:
    """A sentence for people about why sending failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"The certificate of {server} is not trusted: {error.verify_message}."
    if isinstance(error, smtplib.SMTPAuthenticationError):
        return f"{server} refused the user name or password."
    if isinstance(error, smtplib.SMTPResponseException):
        return f"{server} answered: {answer(error.smtp_code, error.smtp_error)}."
    return f"{server} could not be used: {str(getattr(error, 'strerror', None) or error).rstrip('.')}."
