"""Checks on a database URL: which kind of database it names, and whether it is safe to parse."""

from typing import Literal

from entrepot.errors import SourceError
from entrepot.secrets import has_unescaped_login

Scheme = Literal["postgresql", "mysql", "sqlite", "other"]
_SCHEMES: dict[str, Scheme] = {"postgresql": "postgresql", "postgres": "postgresql"}
_SCHEMES |= {"mysql": "mysql", "mariadb": "mysql"}


def detect_scheme(url: str) -> Scheme:
    """Return the kind of database that the URL names.

    A driver in the scheme, as in `mysql+mysqldb://`, is ignored for PostgreSQL and MySQL: Entrepot reads
    those with its own choice of driver.
    """
    name, found, _ = url.partition("://")
    if not found:
        raise SourceError("Its database is no address. Write one such as postgresql://user@host/database.")
    return "sqlite" if name == "sqlite" else _SCHEMES.get(name.partition("+")[0], "other")


def make_address_error(name: str) -> SourceError:
    """Return the error for a malformed URL. The driver's own message might quote part of the password."""
    return SourceError(
        f"Its address cannot be read. Write {name}://user:password@host:port/database, "
        "with signs such as @ / % in the password percent-encoded."
    )


def require_encoded_password(url: str) -> str:
    """Return the URL, or fail if its password has a `/` or `@` that is not percent-encoded."""
    if has_unescaped_login(url):
        raise make_address_error(detect_scheme(url))
    return url
