"""A TCP proxy on loopback that stands for the network between a relay and a remote server."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .loopback import shut
from .ports import free_port, release_port


class _Circuit:
    """One connection through the link."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client = client
        self.server = server
        self.is_lost = False  # its bytes and its ends go nowhere

    def end(self) -> None:
        for each in (self.client, self.server):
            shut(each)


class Link:
    def __init__(self, target_port: int) -> None:
        self.target_port = target_port  # for new connections
        self.port = free_port()
        self._flowing = threading.Event()
        self._flowing.set()
        self._circuits: list[_Circuit] = []
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Both ends see their connections close."""
        for circuit in list(self._circuits):
            circuit.end()

    def cut_relays_end(self) -> None:
        """The server is not told, so its walsender keeps the slot."""
        for circuit in list(self._circuits):
            circuit.is_lost = True
            shut(circuit.client)

    def lose(self, *server_ports: int) -> None:
        """Neither end is told: of all connections, or those that the server sees at these ports."""
        for circuit in list(self._circuits):
            with suppress(OSError):
                circuit.is_lost |= (
                    not server_ports or circuit.server.getsockname()[1] in server_ports
                )

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """Nothing passes, on new connections either, and nothing is lost."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def close(self) -> None:
        shut(self._listener)
        self._listener.close()
        self._flowing.set()
        self.cut()
        release_port(self.port)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), self._connect_for(client) as server:
            circuit = _Circuit(client, server)
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._circuits.append(circuit)
            back = threading.Thread(target=self._pass, args=[circuit, server, client], daemon=True)
            back.start()
            self._pass(circuit, client, server)
            back.join()
            self._circuits.remove(circuit)

    def _connect_for(self, client: socket.socket) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.target_port))

    def _read(self, source: socket.socket, is_client: bool) -> Iterator[bytes]:
        while data := source.recv(1 << 16):
            yield data

    def _pass(self, circuit: _Circuit, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            for data in self._read(source, source is circuit.client):
                self._flowing.wait()
                if not circuit.is_lost:
                    target.sendall(data)
        self._flowing.wait()
        if not circuit.is_lost:
            circuit.end()
