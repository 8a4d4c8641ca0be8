"""Who is asked, and with what. Credentials, headers and the body go to the source's own server alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import httpx

from entrepot.errors import SourceError
from entrepot.extract.files.cells import as_json
from entrepot.extract.remote.http.credentials import Credentials, address, basic
from entrepot.extract.remote.http.transport import Reply, Transport, origin
from entrepot.extract.remote.variables import filled
from entrepot.project import Source

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10


class Question(NamedTuple):
    url: httpx.URL
    body: dict[str, Any] | None

    def giving(self, parameter: str, value: Any) -> "Question":
        if self.body is not None:
            return Question(self.url, _with(self.body, parameter.split("."), value))
        try:
            return Question(self.url.copy_set_param(parameter, value), None)
        except (httpx.InvalidURL, UnicodeError):
            raise SourceError(f"The value for {parameter} cannot go into an address. Check paging.") from None


def _with(body: Any, path: list[str], value: Any) -> Any:
    holder = body if isinstance(body, dict) else {}
    return holder | {path[0]: _with(holder.get(path[0]), path[1:], value)} if path else value


@contextmanager
def session(source: Source) -> Iterator["Session"]:
    try:
        client = httpx.Client(headers={"Accept": "application/json", "User-Agent": "entrepot"})
    except (ValueError, ImportError, httpx.InvalidURL):
        raise SourceError(
            "The proxy that the environment names cannot be used. Check HTTPS_PROXY and its like."
        ) from None
    with client:
        yield Session(source, Transport(source, client))


class Session:
    def __init__(self, source: Source, transport: Transport) -> None:
        self.transport, self.credentials = transport, Credentials(source.auth, transport)
        url = address(source.url or "", "url")
        self.headers = filled(source.headers)
        if url.userinfo:
            self.headers["Authorization"] = basic(url.username, url.password)
        url = url.copy_with(userinfo=b"")
        self.first = Question(
            url.copy_merge_params(filled(source.params)) if source.params else url, filled(source.body)
        )
        self.home = {origin(url), origin(url.copy_with(scheme="https")) if url.port is None else origin(url)}
        self.others = {origin(address(host, "hosts")) for host in source.hosts}

    def linked(self, reply: Reply, link: str) -> httpx.URL:
        """Where a link or a redirect leads, if the user has named that server."""
        with suppress(httpx.InvalidURL, ValueError):
            url = reply.url.join(link).copy_with(userinfo=b"")
            if origin(url) in self.home | self.others:
                return url
            if url.scheme in ("http", "https"):
                raise SourceError(
                    f"A reply points to another server, {origin(url)}, which was not called. If that is "
                    "right, correct url, or add the server to hosts: it will get no credentials."
                )
        raise SourceError("A reply points to something that is no HTTP address. Check paging.")

    def ask(self, question: Question) -> Reply:
        for _ in range(_MOST_REDIRECTS):
            reply = self.transport.send(partial(self._request, question))
            if reply.status == 401 and origin(question.url) in self.home and self.credentials.renew():
                reply = self.transport.send(partial(self._request, question))
            if reply.status not in _REDIRECTS or "location" not in reply.headers:
                return reply
            body = None if reply.status == 303 else question.body
            question = Question(self.linked(reply, reply.headers["location"]), body)
        raise SourceError(f"The API redirected {_MOST_REDIRECTS} times in a row. Check url.")

    def _request(self, question: Question) -> httpx.Request:
        """Made without the client, which would add cookies."""
        url, headers = question.url, httpx.Headers(self.transport.client.headers)
        keys = self.credentials.parameters()
        if origin(url) not in self.home:
            for name in keys.keys() & url.params.keys():
                url = url.copy_remove_param(name)
            return httpx.Request("GET", url, headers=headers)
        url = url.copy_merge_params(keys) if keys else url
        if question.body is not None:
            headers["Content-Type"] = "application/json"
        headers.update(_encoded(self.headers | self.credentials.headers()))
        if question.body is None:
            return httpx.Request("GET", url, headers=headers)
        return httpx.Request("POST", url, headers=headers, content=as_json(question.body))


def _encoded(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name.encode(): value.strip().encode() for name, value in headers.items()}
