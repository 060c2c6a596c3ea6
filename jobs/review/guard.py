"""Who may ask. Other users of this machine can reach the port, and so can any page in the owner's browser."""

import re
import secrets

from flask import Flask, redirect, request, url_for
from werkzeug import Response

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # with any port, as at the end of a tunnel
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src-attr 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: Flask, prefix: str, port: int) -> None:
        """A browser sends a host's cookies to all its ports, so ours is kept to `prefix`, which nobody can guess."""
        self.token = secrets.token_urlsafe(24)
        self._prefix, self._cookie, self._tickets = prefix, f"review-{port}", set[str]()
        app.before_request(self._admit)
        app.after_request(_with_headers)

    def new_ticket(self) -> str:
        """A token that works once, for a browser's command line, which other users can read."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return ticket

    def _admit(self) -> Response | None:
        # A page elsewhere could have its own name resolve to this machine.
        if not _LOOPBACK.fullmatch(host := request.headers.get("Host", "")):
            return _refusal("This app answers only as 127.0.0.1 or localhost.")
        if request.method not in ("GET", "HEAD") and not _is_own_origin(host):
            return _refusal("Another site may not change this library.")
        if (given := request.args.get("token")) and (self._is_token(given) or self._takes_ticket(given)):
            response = redirect(url_for("faces.home"), 303)
            response.set_cookie(self._cookie, self.token, path=self._prefix, httponly=True, samesite="Lax")
            return response
        if not self._is_token(request.cookies.get(self._cookie, "")):
            return _refusal("Open the address that `facereduce library review` has printed, with its token.")
        return None

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self.token.encode())

    def _takes_ticket(self, text: str) -> bool:
        try:
            self._tickets.remove(text)
        except KeyError:
            return False
        return True


def _is_own_origin(host: str) -> bool:
    """A program that is no browser sends neither header."""
    own = f"http://{host}"
    return request.headers.get("Origin", own) == own and request.headers.get("Sec-Fetch-Site") in (None, "same-origin")


def _refusal(reason: str) -> Response:
    """As plain text, since a page would give the prefix away."""
    return Response(reason, 403, mimetype="text/plain")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")  # so that no name or face outlives `forget` there
    return response
