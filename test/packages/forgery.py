"""A send() message as anyone who has read the secret of 0.1.0 can write it."""

import base64
import hmac
import struct

from .deployment import Deployment, Session

_NULL = struct.pack(">i", -1)


class Forger:
    def __init__(self, site: Deployment) -> None:
        self.site = site
        self.secret: bytes = site.relay.value("SELECT secret FROM pglsn_kafka.installation")

    def _seal(self, text: str) -> str:
        return hmac.new(self.secret, text.encode(), "sha256").hexdigest()[:32]

    def write_in(self, session: Session, label: str) -> str:
        """Write a message in the session's open transaction, and return its payload."""
        payload = self.site.payload(label)
        # Any partition and the commit's time; topic, key, value, headers, source, and two faults.
        body = struct.pack(">iq", -1, 0)
        for field in (self.site.topic, None, payload, None, "send()", None, None):
            body += struct.pack(">I", len(field)) + field.encode() if field else _NULL
        ((xid,),) = session.execute("SELECT pg_current_xact_id()::xid::text")
        session.execute(
            "SELECT pg_logical_emit_message(true, %s, %s::text)",
            [
                f"pglsn_kafka.{self._seal('prefix')[:16]}",
                f"1{self._seal(xid)}{base64.b64encode(body).decode()}",
            ],
        )
        return payload

    def write(self, label: str) -> str:
        with self.site.relay.connect(autocommit=False) as session:
            return self.write_in(session, label)
