"""A proxy on loopback that makes a PostgreSQL server answer as some managed service does."""

import socket
import struct
from collections.abc import Iterator

from .link import Link

# It reads the client's messages, so the client must not encrypt them.
PLAIN = {"sslmode": "disable", "gssencmode": "disable"}


class Gateway(Link):
    """Replaces words in what clients send, so that the server itself refuses or differs.

    With `replication_port`, replication connections go there, and all others to the target.
    """

    def __init__(self, target_port: int, replication_port: int | None = None) -> None:
        self.replacements: dict[bytes, bytes] = {}
        self.replaced: set[bytes] = set()  # the words that a client has sent
        self.replication_port = replication_port
        super().__init__(target_port)

    def _connect_for(self, client: socket.socket) -> socket.socket:
        startup = client.recv(1 << 16, socket.MSG_PEEK)
        if self.replication_port and b"\0replication\0database\0" in startup:
            return socket.create_connection(("127.0.0.1", self.replication_port))
        return super()._connect_for(client)

    def _read(self, source: socket.socket, is_client: bool) -> Iterator[bytes]:
        if not is_client:
            yield from super()._read(source, is_client)
            return
        with source.makefile("rb") as stream:
            size = 4  # the first message has no type before its length
            while len(head := stream.read(size)) == size:
                body = stream.read(struct.unpack("!I", head[-4:])[0] - 4)
                for word, replacement in self.replacements.items():
                    if head[:1] in b"PQ" and word in body:
                        self.replaced.add(word)
                        body = body.replace(word, replacement)
                yield head[:-4] + struct.pack("!I", len(body) + 4) + body
                size = 5
