"""Access control: only a local browser that has presented the token may use the console, from its pages."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from entrepot.console.pages import MAX_UPLOAD_BYTES, render

_MAX_FORM_BYTES = 64 * 2**10
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, for an SSH tunnel
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # with no-referrer, browsers send their forms with a null Origin
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    """ASGI middleware that checks each request's host, origin, cookie and size, and adds security headers."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._cookie, self._session = f"entrepot-{port}", secrets.token_urlsafe(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Return a refusal or the sign-in redirect, or None to let the request through."""
        host, is_read = request.headers.get("host", ""), request.method in ("GET", "HEAD")
        if not _LOCAL_HOST.fullmatch(host):
            return PlainTextResponse("The console answers only as 127.0.0.1 or localhost.", 403)
        own_origin = f"http://{host}"
        if request.headers.get("origin", own_origin if is_read else "") != own_origin:
            return PlainTextResponse("The console takes requests only from its own pages.", 403)
        if is_read and request.scope["path"].startswith("/static/"):
            return None
        given = request.query_params.get("token", "").strip()
        if is_read and _is_same_secret(given, self._token):
            redirect = RedirectResponse("/", 303)
            redirect.set_cookie(self._cookie, self._session, httponly=True, samesite="strict")
            return redirect
        if not _is_same_secret(request.cookies.get(self._cookie, ""), self._session):
            return render("token.html", 403, wrong=bool(given))
        return None if is_read else _refuse_if_too_large(request)


def _is_same_secret(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), expected.encode())


def _refuse_if_too_large(request: Request) -> Response | None:
    """Return a refusal if the request states no length, or one above the limit.

    The server reads no more than the stated length, so nothing larger is ever stored.
    """
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        return PlainTextResponse("State the length of the request.", 411)
    if request.scope["path"].endswith("/upload"):
        message = f"An upload may have {MAX_UPLOAD_BYTES // 2**20} MB. Copy a larger file into the inbox."
        return PlainTextResponse(message, 413) if int(length) > MAX_UPLOAD_BYTES + _MAX_FORM_BYTES else None
    return PlainTextResponse("The form is too long.", 413) if int(length) > _MAX_FORM_BYTES else None
