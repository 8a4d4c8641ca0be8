"""Authentication to an API: API keys, basic authentication, bearer tokens and OAuth client credentials."""

from base64 import b64encode
from contextlib import suppress
from math import inf
from time import monotonic
from urllib.parse import quote_plus

import httpx

from entrepot.errors import SourceError
from entrepot.extract.remote.http.transport import Transport, describe_status
from entrepot.project.remote import Auth
from entrepot.secrets import expand_variables, register_secret

_OAUTH_ERRORS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
)


def parse_url(setting: str, name: str) -> httpx.URL:
    """Expand and parse a setting that must be an HTTP or HTTPS URL. `name` is for the error message."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(expand_variables(setting).strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    raise SourceError(f'Its {name} is no address. Write one that starts with "https://" or "http://".')


def encode_basic_auth(user: str, password: str) -> str:
    """Return an Authorization header's value, and register it as a secret to hide from messages."""
    register_secret(encoded := b64encode(f"{user}:{password}".encode()).decode())
    return f"Basic {encoded}"


def _read_setting(setting: str | None) -> str:
    return expand_variables(setting or "").strip(
        "\r\n"
    )  # a secret read from a file often ends with a newline


class Credentials:
    """The query parameters and headers that authenticate a request. Fetches OAuth tokens as needed."""

    def __init__(self, auth: Auth | None, transport: Transport) -> None:
        self.auth, self.transport = auth, transport
        self._token, self._expires_at = "", -inf

    def build_parameters(self) -> dict[str, str]:
        return (
            {self.auth.parameter: _read_setting(self.auth.api_key)}
            if self.auth and self.auth.parameter
            else {}
        )

    def build_headers(self) -> dict[str, str]:
        auth = self.auth
        if auth is None or auth.parameter:
            return {}
        if auth.api_key:
            return {auth.header or "X-API-Key": _read_setting(auth.api_key)}
        if auth.user:
            return {
                "Authorization": encode_basic_auth(_read_setting(auth.user), _read_setting(auth.password))
            }
        if auth.token_url and monotonic() >= self._expires_at:
            self._fetch_token(auth)
        return {"Authorization": f"Bearer {self._token or _read_setting(auth.bearer)}"}

    def expire_token(self) -> bool:
        """Make the next request fetch a new OAuth token. Return True if a retry with it may help."""
        self._expires_at = -inf
        return bool(self._token)

    def _fetch_token(self, auth: Auth) -> None:
        """Fetch a token with the client credentials grant (RFC 6749, section 4.4).

        A redirect is not followed, because the client secret would be sent along.
        """
        form = {
            "grant_type": "client_credentials",
            "scope": _read_setting(auth.scope),
            "audience": _read_setting(auth.audience),
        }
        client, secret = _read_setting(auth.client_id), _read_setting(auth.client_secret)
        headers = dict(self.transport.client.headers)
        if auth.client_in == "body":
            form |= {"client_id": client, "client_secret": secret}
        else:
            headers["Authorization"] = encode_basic_auth(quote_plus(client), quote_plus(secret))
        url, data = parse_url(auth.token_url or "", "token_url"), {n: v for n, v in form.items() if v}
        requested_at = monotonic()
        reply = self.transport.send(lambda: httpx.Request("POST", url, data=data, headers=headers))
        document = reply.document if isinstance(reply.document, dict) else {}
        if reply.status != 200 or not isinstance(document.get("access_token"), str):
            why = f" ({document['error']})" if document.get("error") in _OAUTH_ERRORS else ""
            raise SourceError(
                f"The token server {describe_status(reply.status)}{why}, and gave no token. Check auth; "
                'some servers want client_in = "body".'
            )
        register_secret(document["access_token"])
        self._token, self._expires_at = document["access_token"], inf
        with suppress(KeyError, TypeError, ValueError):
            self._expires_at = requested_at + 0.9 * float(document["expires_in"])
