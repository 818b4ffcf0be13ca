"""Who may ask. Every request passes here before any route sees it.

With a token, every request must bear it. Without one the server is on loopback, and a request must
name a loopback host, which a site that has pointed its own name at 127.0.0.1 cannot. Either way a
browser is served only on behalf of the fleet page itself, since it attaches a remembered token to
other sites' requests too.
"""

import base64
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lociq.service.web.address import is_loopback

MAX_BODY_BYTES = 128 << 10
MAX_CSV_BYTES = 16 << 20
_RESPONSE_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class RequestGuard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if not (self._token or _names_loopback(headers.get("host", ""))):
            return refusal(403, "without a token, ask for localhost or 127.0.0.1 by that name")
        if _is_for_another_site(headers) and not _follows_a_link(scope, headers):
            return refusal(403, "the request comes from another site; open the fleet page itself")
        if self._token and not hmac.compare_digest(_offered_token(headers), self._token):
            answer = refusal(401, "the token is wrong or missing; send it as a bearer token")
            answer.headers["www-authenticate"] = 'Basic realm="lociq: the password is the token"'
            return answer
        is_csv = scope["path"].endswith("/v1/registry.csv")
        wanted, most = (
            ("text/csv", MAX_CSV_BYTES) if is_csv else ("application/json", MAX_BODY_BYTES)
        )
        # h11 has checked that the length is a number.
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > most:
            return refusal(413, f"a body needs a Content-Length of at most {most}")
        # A form on another site can send neither type, even from a browser that hides its origin.
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] in ("POST", "PATCH") and kind != wanted:
            return refusal(415, f"a {scope['method']} needs the header Content-Type: {wanted}")
        return None


def refusal(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"detail": reason}, status)


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _is_for_another_site(headers: Headers) -> bool:
    """Sec-Fetch-Site survives a proxy that rewrites Host, but plain HTTP to a LAN has none."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _follows_a_link(scope: Scope, headers: Headers) -> bool:
    is_page = scope["method"] == "GET" and scope["path"] == "/"
    return is_page and headers.get("sec-fetch-dest") == "document"


def _offered_token(headers: Headers) -> bytes:
    """A bearer token, or the password from a browser's own prompt."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""
