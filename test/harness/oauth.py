"""An OAuth issuer of unsigned tokens, which is all that the test brokers ask for."""

import base64
import json
import time

from .secure import PASSWORDS
from .web import Request, WebServer


def unsigned_token(seconds: float = 3600) -> str:
    """For alice."""
    claims = {"sub": "alice", "iat": int(time.time()), "exp": int(time.time() + seconds)}
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in [*parts, b""])


def basic_authorization(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Issuer(WebServer):
    """Its client is "relay", with alice's password."""

    life = 3600.0
    token: str | None = None  # to give in place of a new one

    def answer(self, request: Request) -> tuple[int, str]:
        given = request.headers["Authorization"]
        if given != basic_authorization("relay", PASSWORDS["alice"]):
            return 401, json.dumps({"error": "invalid_client", "error_description": given})
        return 200, json.dumps({"access_token": self.token or unsigned_token(self.life)})
