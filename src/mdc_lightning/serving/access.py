"""Who may use the server: this computer's own programs, or whoever has the key."""

import ipaddress
import os
import re
from hmac import compare_digest

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from mdc_lightning.errors import check

KEY_VARIABLE = "MDC_API_KEY"


def is_loopback(host: str) -> bool:
    """Whether only this computer can reach an address. No name is looked up, since its address may change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def key_for(host: str) -> str | None:
    """The key in the environment, which there must be unless the server is to listen on loopback."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    check(
        key or is_loopback(host),
        f"Other computers could reach {host!r}, so the server needs a key. Set the environment variable "
        f"{KEY_VARIABLE} to a long random text, or leave out --host.",
    )
    check(key.isascii() and key.isprintable(), f"{KEY_VARIABLE} must be printable ASCII, to fit in an HTTP header.")
    return key or None


def verify_key(headers: Headers, key: str) -> None:
    """Refuse a request that lacks the key."""
    scheme, given = get_authorization_scheme_param(headers.get("authorization"))
    if scheme.lower() != "bearer" or not compare_digest(given.encode(), key.encode()):
        message = "The key is missing or wrong. Send the header 'Authorization: Bearer KEY'."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


class LocalOnly:
    """Middleware for a server with no key, against web pages that use a browser to reach this computer's ports.

    Such a page gives itself away by its ``Origin``, or if its name was pointed at loopback, by the ``Host``.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _is_local(Headers(scope=scope)):
            await self.app(scope, receive, send)
            return
        message = f"With no {KEY_VARIABLE} set, the server answers only at a loopback address, and to no other site."
        await JSONResponse({"detail": message}, 403)(scope, receive, send)


def _is_local(headers: Headers) -> bool:
    host = headers.get("host", "localhost")
    name = re.sub(r":\d+$", "", host).strip("[]")
    return is_loopback(name) and headers.get("origin") in (None, f"http://{host}")
