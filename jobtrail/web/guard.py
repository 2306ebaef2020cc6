"""Who may ask: the Host header on loopback, a token elsewhere. Also the headers that every answer carries."""

import base64
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import WebSettings
from jobtrail.web.render import POLICY

_PROBES = ("/healthz", "/readyz")
_HEADERS = {
    "Content-Security-Policy": POLICY.format("'self'")
    + "; connect-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_exposure(web: WebSettings) -> None:
    if not (_is_loopback(web.host) or web.token or web.proxy_authenticates):
        raise InputError(
            f"on {web.host} anyone could read every job and log line. Set JOBTRAIL_WEB__TOKEN, "
            "or web.proxy_authenticates = true if a proxy in front does the authentication"
        )


def _offered_token(request: Request) -> bytes:
    """As a bearer token, or as the password that a browser asks for."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.encode("latin-1")
    return b""


def _refusal(request: Request, web: WebSettings) -> Response | None:
    # A page on another site can point its own name at 127.0.0.1, but it cannot change the name that it sends.
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if _is_loopback(web.host) and not _is_loopback(name) and name not in web.allowed_hosts:
        return PlainTextResponse("This host name is not in web.allowed_hosts.", 400)
    needs_token = web.token and request.scope["path"] not in _PROBES
    if (
        web.token
        and needs_token
        and not hmac.compare_digest(_offered_token(request), web.token.get_secret_value().encode())
    ):
        return PlainTextResponse(
            "Give the token as the password, with any user name.", 401, {"WWW-Authenticate": 'Basic realm="jobtrail"'}
        )
    return None


def guard(app: FastAPI, web: WebSettings) -> None:
    check_exposure(web)

    @app.middleware("http")
    async def guarded(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request, web) or await answer(request)
        response.headers.update(_HEADERS)
        return response
