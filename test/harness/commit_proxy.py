"""A proxy in front of one broker that can lose or delay the steps of a Kafka transaction."""

import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from .kafka import Kafka
from .loopback import shut
from .ports import free_port, release_port

LISTENER = "PROXIED"
POISON = b"a-poisoned-payload"  # it is garbled on the way, so the broker finds its batch corrupt
_PRODUCE = 0
_INIT_PRODUCER_ID = 22
_END_TRANSACTION = 26


class CommitProxy:
    """Make it before starting a one-broker cluster that has the plain-text listener LISTENER."""

    def __init__(self, kafka: Kafka) -> None:
        (broker,) = kafka.brokers
        self._target = ("127.0.0.1", broker.ports[LISTENER])
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        kafka.advertise(LISTENER, self.address)
        self.lose: Literal["request", "response"] | None = None  # of every commit from now on
        self.lost = threading.Event()
        self.produce_delay = 0.0  # seconds for each request
        self.largest_request = 0  # of those that produce, in bytes
        self._hold: threading.Barrier | None = None
        self._clients: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", self._port))
        threading.Thread(target=self._accept, daemon=True).start()

    def rewrite(self, api: int, request: bytes) -> bytes:
        return request.replace(POISON, POISON.upper())

    def heal(self) -> None:
        """Stop interfering, and cut the connections so that clients stop waiting for answers."""
        self.lose = None
        self.produce_delay = 0
        while self._clients:
            shut(self._clients.pop())
        self.lost.clear()

    @contextmanager
    def late_init(self, cause: Callable[[], object]) -> Iterator[None]:
        """The request for a transactional id that this causes reaches the broker only on exit."""
        hold = self._hold = threading.Barrier(2, timeout=120)
        cause()
        hold.wait()
        try:
            yield
        finally:
            hold.wait()
        hold.wait()

    def close(self) -> None:
        shut(self._listener)
        self._listener.close()
        self.heal()
        release_port(self._port)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        """One request at a time, as the broker itself takes them. Each has an answer."""
        with client, suppress(OSError), socket.create_connection(self._target) as broker:
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            responses = _frames(broker)
            requests = _frames(client)
            for request in requests:
                (api,) = struct.unpack_from("!h", request, 4)
                lose = self.lose if api == _END_TRANSACTION else None
                if api == _PRODUCE:
                    time.sleep(self.produce_delay)
                    self.largest_request = max(self.largest_request, len(request))
                if hold := api == _INIT_PRODUCER_ID and self._hold:
                    self._hold = None
                    hold.wait()  # it has come
                    hold.wait()  # it may go on
                if lose != "request":
                    broker.sendall(self.rewrite(api, request))
                    if not (response := next(responses, None)):
                        return
                if hold:
                    hold.wait()  # it is answered
                if lose:
                    self.lost.set()
                    for _ in requests:
                        pass
                    return
                client.sendall(response or b"")


def _frames(connection: socket.socket) -> Iterator[bytes]:
    """Kafka's messages, each with its length in front, until the connection ends."""
    with connection.makefile("rb") as stream:
        while len(prefix := stream.read(4)) == 4:
            size = int.from_bytes(prefix, "big")
            if len(body := stream.read(size)) < size:
                return
            yield prefix + body
