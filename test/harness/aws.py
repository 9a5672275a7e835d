"""Stand-ins on loopback for AWS's sources of credentials, and for a broker of MSK's."""

import base64
import json
import re
import struct
import threading
from datetime import datetime, timedelta, timezone
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import CredentialProvider, Credentials

from .commit_proxy import CommitProxy
from .kafka import Kafka
from .oauth import unsigned_token
from .web import Request, WebServer

REGION = "eu-west-1"
WEB_TOKEN = "web-s3cret+token/1"
CONTAINER_TOKEN = "container-s3cret"
_INSTANCE_TOKEN = "instance-s3cret"
_SASL_AUTHENTICATE = 36


def credentials_of(key: str) -> Credentials:
    """Made up. As in AWS, a key that begins with ASIA has a session."""
    session = f"session-s3cret/{key}+==" if key.startswith("ASIA") else None
    return Credentials(key, f"s3cret/{key}+", session)


class Aws(WebServer):
    """STS, a container's endpoint and an instance's. A key's name tells where it came from."""

    life = 3600.0

    def environment(self) -> dict[str, str]:
        """No source is left at its default."""
        return {
            "AWS_ENDPOINT_URL_STS": f"{self.url}/sts",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{self.url}/",
            "AWS_EC2_METADATA_DISABLED": "false",
            "AWS_REGION": REGION,
        }

    def answer(self, request: Request) -> tuple[int, str]:
        roles = "/latest/meta-data/iam/security-credentials/"
        headers = request.headers
        if request.path == "/sts":
            return self._assume_role(request)
        if request.path == "/container" and headers["Authorization"] == CONTAINER_TOKEN:
            return 200, json.dumps(self._issue("CONTAINER"))
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return (
                (200, _INSTANCE_TOKEN)
                if headers["X-aws-ec2-metadata-token-ttl-seconds"]
                else (400, "")
            )
        if headers["X-aws-ec2-metadata-token"] != _INSTANCE_TOKEN:
            return 401, ""
        if request.path == f"{roles}relay":
            return 200, json.dumps(self._issue("INSTANCE"))
        return (200, "relay") if request.path == roles else (404, "")

    def _issue(self, source: str) -> dict[str, str]:
        credentials = credentials_of(f"ASIA-{source}-{len(self.requests)}")
        expiry = datetime.now(timezone.utc) + timedelta(seconds=self.life)
        return {
            "AccessKeyId": credentials.access_key,
            "SecretAccessKey": credentials.secret_key,
            "Token": credentials.token,
            "Expiration": f"{expiry:%Y-%m-%dT%H:%M:%SZ}",
        }

    def _signer_of(self, request: Request) -> str | None:
        """The key, if botocore gives the request the same signature."""
        pattern = r"Credential=([^/]+)/.*SignedHeaders=(\S+), Signature=(\w+)"
        if not (found := re.search(pattern, request.headers["Authorization"] or "")):
            return None
        credentials = credentials_of(found[1])
        headers = {name: request.headers[name] for name in found[2].split(";")}
        copy = AWSRequest("POST", self.url + request.path, headers, request.body)
        copy.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = SigV4Auth(credentials, "sts", REGION)
        signature = signer.signature(
            signer.string_to_sign(copy, signer.canonical_request(copy)), copy
        )
        has_session = request.headers["X-Amz-Security-Token"] == credentials.token
        return found[1] if signature == found[3] and has_session else None

    def _assume_role(self, request: Request) -> tuple[int, str]:
        form = dict(parse_qsl(request.body.decode()))
        if form["Action"] == "AssumeRoleWithWebIdentity":
            caller = "WEB" if form["WebIdentityToken"] == WEB_TOKEN else None
        else:
            caller = self._signer_of(request)
        if not caller:
            return 403, f"<Error><Code>AccessDenied</Code><Message>{form}</Message></Error>"
        role = form["RoleArn"].rpartition("/")[2]
        names = [role, form["RoleSessionName"], form.get("ExternalId", ""), caller]
        fields = self._issue("-".join(filter(None, names)))
        fields["SessionToken"] = fields.pop("Token")
        return 200, "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


def aws_token(key: str, time: datetime, user_agent: str) -> str:
    """As AWS's own signer makes it."""

    class Given(CredentialProvider):  # type: ignore[misc]
        def load(self) -> Credentials:
            return credentials_of(key)

    with (
        patch("botocore.auth.get_current_datetime", lambda: time),
        patch.object(MSKAuthTokenProvider, "__get_user_agent__", lambda: user_agent),
    ):
        make = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider
        return str(make(REGION, Given())[0])


class MskProxy(CommitProxy):
    """Swaps a token that equals the signer's for one that the broker behind it takes."""

    def __init__(self, kafka: Kafka) -> None:
        self.keys: list[str] = []  # of the logins that passed
        self._signing = threading.Lock()
        super().__init__(kafka)

    def rewrite(self, api: int, request: bytes) -> bytes:
        found = re.search(rb"n,,\x01auth=Bearer ([\w-]+)\x01\x01", request)
        if api != _SASL_AUTHENTICATE or not found:
            return request
        token = found[1].decode()
        query = dict(parse_qsl(urlsplit(base64.urlsafe_b64decode(f"{token}==").decode()).query))
        key = query["X-Amz-Credential"].partition("/")[0]
        time = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
        age = datetime.now(timezone.utc) - time.replace(tzinfo=timezone.utc)
        with self._signing:
            if token != aws_token(key, time, query["User-Agent"]) or abs(age.total_seconds()) > 900:
                return request
        self.keys.append(key)
        login = f"n,,\x01auth=Bearer {unsigned_token()}\x01\x01".encode()
        body = request[4 : found.start() - 4] + struct.pack("!I", len(login)) + login
        return struct.pack("!I", len(body)) + body
