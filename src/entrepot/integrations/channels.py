"""Sends e-mail and HTTP requests, only to the addresses in the project file."""

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import unquote, urlsplit

import httpx

from entrepot.errors import EntrepotError, ProjectError
from entrepot.project.integrations import Email
from entrepot.secrets import expand_variables

_TIMEOUT = 20
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def post_json(url: str, body: object, token: str | None = None) -> None:
    """POST `body` as JSON, without following redirects.

    A webhook's path is its secret, so error messages show neither the URL nor the token.
    """
    headers = {"Authorization": f"Bearer {expand_variables(token)}"} if token else {}
    try:
        reply = httpx.post(expand_variables(url), json=body, headers=headers, timeout=_TIMEOUT)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise EntrepotError(f"Its URL cannot be reached ({type(error).__name__}). Check it.") from None
    except UnicodeError:
        raise EntrepotError("Its URL or token has a character that cannot be sent. Check them.") from None
    if not reply.is_success:
        raise EntrepotError(f"Its URL answered {reply.status_code} {reply.reason_phrase}. Check it.")


def send_mail(settings: Email, subject: str, text: str) -> None:
    """Send a plain-text e-mail through the configured SMTP server."""
    message = EmailMessage()
    message["From"], message["To"] = settings.sender[0], ", ".join(settings.to)
    message["Subject"], message["Date"] = " ".join(subject.split()), formatdate()
    message["Message-ID"] = make_msgid(domain=settings.sender[0].partition("@")[2])
    message.set_content(text)
    try:
        url = urlsplit(expand_variables(settings.server))
        if url.scheme not in ("smtp", "smtps") or not url.hostname:
            raise ValueError
        port = url.port or (465 if url.scheme == "smtps" else 587)
    except ValueError:
        raise ProjectError('Write notify.email.server as "smtp://host:587" or "smtps://host:465".') from None
    tls = ssl.create_default_context()
    try:
        if url.scheme == "smtps":
            server: smtplib.SMTP = smtplib.SMTP_SSL(
                url.hostname, port, "localhost", timeout=_TIMEOUT, context=tls
            )
        else:
            server = smtplib.SMTP(url.hostname, port, "localhost", timeout=_TIMEOUT)
        with server:
            server.ehlo()
            # Never send a password over a network in the clear: starttls fails if the server lacks it.
            if (
                url.scheme == "smtp"
                and url.hostname not in _LOOPBACK
                and (url.username or server.has_extn("starttls"))
            ):
                server.starttls(context=tls)
            if url.username:
                server.login(unquote(url.username), unquote(url.password or ""))
            server.send_message(message)
    except UnicodeError:  # its message would quote the password
        raise EntrepotError(
            "notify.email.server has a character that cannot be sent. Keep it to ASCII."
        ) from None
    except OSError as error:
        raise EntrepotError(
            f"{url.hostname}:{port} did not take the message: {error}. Check the server."
        ) from None
