"""Expansion of `${NAME}` in settings, and redaction of secrets from messages."""

import os
import re
from urllib.parse import quote, unquote

from entrepot.errors import ProjectError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)(\S+)(@)")
_MIN_SECRET_LENGTH = 4  # hiding shorter values would garble messages and protect nothing
_hidden: set[str] = set()


def expand_variables(setting: str, *, secret: bool = True) -> str:
    """Replace each `${NAME}` with the value of that environment variable.

    Call it when the setting is used, so that the project model never holds a secret. The values are redacted
    from later messages unless `secret` is false. A password in a URL always is.
    """

    def read(match: re.Match[str]) -> str:
        value = os.environ.get(match[1])
        if value is None:
            raise ProjectError(
                f"The project file uses ${{{match[1]}}}, which is not set. "
                f"Set the environment variable {match[1]} and try again."
            )
        if secret:
            register_secret(value)
        return value

    expanded = _VARIABLE.sub(read, setting)
    if password := _URL_PASSWORD.search(expanded):
        register_secret(password[2])
    return expanded


def register_secret(secret: str) -> None:
    """Register a secret, such as a token from a server, so that `redact` removes it from messages."""
    if len(secret) >= _MIN_SECRET_LENGTH:
        _hidden.update({secret, unquote(secret), quote(secret, safe="")})


def redact(message: str) -> str:
    """Replace every registered secret, and any password in a URL, with `***`."""
    for secret in sorted(_hidden, key=len, reverse=True):
        message = message.replace(secret, "***")
    return _URL_PASSWORD.sub(r"\1***\3", message)


def has_unescaped_login(url: str) -> bool:
    """True if the URL's login has a `/`, or its password an `@`, that is not percent-encoded.

    A driver would take part of such a password for the server's name.
    """
    login = re.split(r"\?\w+=", url.partition("://")[2])[0].rpartition("@")[0]
    return "/" in login or "@" in login.partition(":")[2]
