"""A broker with TLS, SASL and ACLs, and the certificates that go with it."""

from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from .kafka import Kafka
from .paths import scratch_dir
from .process import run

# "limited" may do only what a test allows; the others may do anything.
PASSWORDS = {
    "alice": "first-s3cret-Qx7",
    "bob": "second-s3cret-Zk2",
    "limited": "third-s3cret-Lm5",
}
KEY_PASSWORD = "key-s3cret-Vb9"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")

_CONNECTION_STRING = (  # as in the manual's recipe for Event Hubs
    "Endpoint=sb://NAMESPACE.servicebus.windows.net/;SharedAccessKeyName=relay;SharedAccessKey=KEY="
)
_NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
_MODULES = "org.apache.kafka.common.security"


class Authority:
    """A certificate authority. Its files are readable by all, so that a server can use them."""

    def __init__(self) -> None:
        self.directory = scratch_dir("certificates")
        self.certificate = self.directory / "ca.crt"
        subject = ["-subj", "/CN=Test CA"]
        self._openssl("req", "-x509", *_NEW_KEY, *subject, "-keyout", "ca.key", "-out", "ca.crt")

    def issue(
        self, name: str, common_name: str, days: int = 2, *, by: str = "ca", is_ca: bool = False
    ) -> Path:
        """Write name.key, name.crt and name.pem, which holds both, and return the last."""
        key, request, certificate = f"{name}.key", f"{name}.csr", f"{name}.crt"
        extension = "basicConstraints=CA:true" if is_ca else "subjectAltName=IP:127.0.0.1"
        (self.directory / "extensions").write_text(f"{extension}\n")
        self._openssl(
            "req", *_NEW_KEY, "-subj", f"/CN={common_name}", "-keyout", key, "-out", request
        )
        signing = ["-CA", f"{by}.crt", "-CAkey", f"{by}.key", "-CAcreateserial"]
        signing += ["-extfile", "extensions"]
        self._openssl(
            "x509", "-req", "-in", request, *signing, "-days", str(days), "-out", certificate
        )
        both = self.directory / f"{name}.pem"
        both.write_text("".join((self.directory / each).read_text() for each in (key, certificate)))
        return both

    def keystore(self, name: str, *options: str, suffix: str = "p12") -> Path:
        """A PKCS #12 store of an issued certificate, under KEY_PASSWORD."""
        output = ["-passout", f"pass:{KEY_PASSWORD}", "-out", f"{name}.{suffix}"]
        self._openssl("pkcs12", "-export", "-in", f"{name}.pem", *options, *output)
        return self.directory / f"{name}.{suffix}"

    def truststore(self, kind: str) -> Path:
        """As Java makes one, under KEY_PASSWORD."""
        path = self.directory / f"trust-{kind}.jks"
        store = ["-keystore", str(path), "-storetype", kind, "-storepass", KEY_PASSWORD]
        if not path.exists():
            run(["keytool", "-importcert", "-noprompt", "-file", self.certificate, *store])
        path.chmod(0o644)
        return path

    def _openssl(self, *arguments: str) -> None:
        run(["openssl", *arguments], cwd=self.directory)
        for path in self.directory.iterdir():
            path.chmod(0o644)


class SecureKafka(Kafka):
    """One broker with these listeners, beside the harness's own:

    TLS      asks nothing of the client
    MTLS     asks for a certificate from `authority`
    SASL     PLAIN, SCRAM or unsigned OAUTHBEARER tokens, over TLS
    EXPIRED  shows a certificate that has expired
    """

    def __init__(self) -> None:
        self.authority = Authority()
        users = " ".join(f'user_{name}="{password}"' for name, password in PASSWORDS.items())
        users += f' user_$ConnectionString="{_CONNECTION_STRING}"'
        sasl = "listener.name.sasl"
        scram = f"{_MODULES}.scram.ScramLoginModule required;"
        super().__init__(
            auto_create=False,
            listeners={"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL", "EXPIRED": "SSL"},
            format_args=[
                f"--add-scram={each}=[name=alice,password={PASSWORDS['alice']}]" for each in SCRAM
            ],
            properties={
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users": "User:ANONYMOUS;User:CN=relay;User:alice;User:bob",
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": self.authority.issue("broker", "broker"),
                "ssl.truststore.type": "PEM",
                "ssl.truststore.location": self.authority.certificate,
                "listener.name.mtls.ssl.client.auth": "required",
                "listener.name.expired.ssl.keystore.location": self.authority.issue(
                    "expired", "broker", days=0
                ),
                f"{sasl}.sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM, "OAUTHBEARER"]),
                f"{sasl}.plain.sasl.jaas.config": (
                    f"{_MODULES}.plain.PlainLoginModule required {users};"
                ),
                **{f"{sasl}.{each.lower()}.sasl.jaas.config": scram for each in SCRAM},
                f"{sasl}.oauthbearer.sasl.jaas.config": (
                    f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
                    'unsecuredLoginStringClaim_sub="broker";'
                ),
            },
        )

    def allow(self, user: str, resource: str, name: str, *operations: str) -> None:
        """Add ACLs, such as allow("limited", "TOPIC", "orders", "WRITE")."""
        bindings = [
            AclBinding(
                ResourceType[resource],
                name,
                ResourcePatternType.LITERAL,
                f"User:{user}",
                "*",
                AclOperation[operation],
                AclPermissionType.ALLOW,
            )
            for operation in operations
        ]
        admin = self.admin()
        for future in admin.create_acls(bindings).values():
            future.result()
