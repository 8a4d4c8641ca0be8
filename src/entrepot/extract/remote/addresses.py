"""What a database's address says of its kind, and whether it can be read at all."""

from typing import Literal

from entrepot.errors import SourceError
from entrepot.secrets import has_bare_signs

Scheme = Literal["postgresql", "mysql", "sqlite", "other"]
_SCHEMES: dict[str, Scheme] = {"postgresql": "postgresql", "postgres": "postgresql"}
_SCHEMES |= {"mysql": "mysql", "mariadb": "mysql"}


def detect_scheme(url: str) -> Scheme:
    """PostgreSQL and MySQL are read with Entrepot's own drivers, whichever the address names."""
    name, found, _ = url.partition("://")
    if not found:
        raise SourceError("Its database is no address. Write one such as postgresql://user@host/database.")
    return "sqlite" if name == "sqlite" else _SCHEMES.get(name.partition("+")[0], "other")


def make_address_error(name: str) -> SourceError:
    """In place of a driver's message, which may quote a piece of the password."""
    return SourceError(
        f"Its address cannot be read. Write {name}://user:password@host:port/database, "
        "with signs such as @ / % in the password percent-encoded."
    )


def require_encoded_password(url: str) -> str:
    if has_bare_signs(url):
        raise make_address_error(detect_scheme(url))
    return url
