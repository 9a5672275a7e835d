"""Small jobs on sockets that the harness's clients and proxies share."""

import socket
import urllib.error
import urllib.request
from contextlib import suppress

from .wait import wait_until


def http_get(port: int, path: str) -> tuple[int, str]:
    """The status and the body, once the port answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get() -> tuple[int, str] | None:
        try:
            with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except urllib.error.URLError:
            return None

    return wait_until(get, 30, f"an answer on port {port}")


def shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
