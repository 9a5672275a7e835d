"""A small HTTP server on loopback, for the services that a login or a format calls."""

import ssl
import threading
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .ports import free_port, release_port
from .service import Service


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class WebServer(Service):
    """With `identity`, a key and certificate, it has TLS; with `clients`, it asks for theirs."""

    def __init__(self, identity: Path | None = None, clients: Path | None = None) -> None:
        self.port = free_port()
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.port}"
        self.requests: list[Request] = []
        self.headers: dict[str, str] = {}  # for every answer
        self._server: ThreadingHTTPServer | None = None
        self._tls = None
        if identity:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(identity)
            if clients:
                self._tls.load_verify_locations(clients)
                self._tls.verify_mode = ssl.CERT_REQUIRED

    @abstractmethod
    def answer(self, request: Request) -> tuple[int, str]: ...

    def start(self) -> None:
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                owner.requests.append(
                    request := Request(self.command, self.path, self.headers, body)
                )
                status, text = owner.answer(request)
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(text.encode())))
                    for name, value in owner.headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(text.encode())

            do_POST = do_PUT = do_GET

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._server = server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._server = None

    def destroy(self) -> None:
        self.stop()
        release_port(self.port)
