"""Loopback ports that no other run of the harness will take."""

import random
import socket

# Below Linux's ephemeral range, so an outgoing connection cannot take a stopped server's port.
_PORTS = range(15000, 32000)
_reservations: dict[int, socket.socket] = {}


def free_port() -> int:
    """Reserve a port until release_port() or the end of this process.

    The reservation is an abstract Unix socket: machine-wide, and gone when its owner dies.
    """
    for port in random.SystemRandom().sample(_PORTS, 1000):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0pglsn_kafka-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            _reservations[port] = reservation
            return port
    raise RuntimeError("found no free port")


def release_port(port: int) -> None:
    if reservation := _reservations.pop(port, None):
        reservation.close()
