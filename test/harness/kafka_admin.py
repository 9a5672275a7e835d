"""Forbidding topics and moving their leaders, on a cluster of the harness's own."""

import socket
import struct
from collections.abc import Mapping, Sequence

from confluent_kafka import ElectionType, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from .kafka import Broker

Replicas = Mapping[tuple[str, int], Sequence[int]]  # brokers, by topic and partition

_ALTER_PARTITION_REASSIGNMENTS = 45
_TIMEOUT = 30
_NO_TAGS = b"\0"
_ANSWER = struct.Struct("!iibih")  # length, correlation id, tags, throttle time, error


def allow_all(admin: AdminClient, user: str, topic: str) -> None:
    """A topic that has any ACL is closed to those without one, so call this before deny()."""
    acl = AclBinding(*_rule(user, topic, AclOperation.ALL, AclPermissionType.ALLOW))
    admin.create_acls([acl], request_timeout=_TIMEOUT)[acl].result()


def deny(admin: AdminClient, user: str, topic: str, operation: AclOperation) -> None:
    acl = AclBinding(*_rule(user, topic, operation, AclPermissionType.DENY))
    admin.create_acls([acl], request_timeout=_TIMEOUT)[acl].result()


def lift_denial(admin: AdminClient, user: str, topic: str, operation: AclOperation) -> None:
    acl = AclBindingFilter(*_rule(user, topic, operation, AclPermissionType.DENY))
    admin.delete_acls([acl], request_timeout=_TIMEOUT)[acl].result()


def _rule(
    user: str, topic: str, operation: AclOperation, permission: AclPermissionType
) -> tuple[ResourceType, str, ResourcePatternType, str, str, AclOperation, AclPermissionType]:
    pattern = ResourcePatternType.LITERAL
    return ResourceType.TOPIC, topic, pattern, f"User:{user}", "*", operation, permission


def move_leaders(admin: AdminClient, broker: Broker, replicas: Replicas) -> int:
    """Put the replicas in this order and elect the first. Returns how many leaders changed."""
    _reassign(broker, replicas)
    partitions = [TopicPartition(*partition) for partition in replicas]
    election = admin.elect_leaders(ElectionType.PREFERRED, partitions)
    return sum(error is None for error in election.result().values())


def _reassign(broker: Broker, replicas: Replicas) -> None:
    """librdkafka lacks this request, and Kafka's own tool would cost a JVM each time."""
    request = struct.pack("!hhih", _ALTER_PARTITION_REASSIGNMENTS, 0, 0, -1) + _NO_TAGS
    request += struct.pack("!i", _TIMEOUT * 1000) + _length(len(replicas))
    for (topic, partition), brokers in replicas.items():
        request += _length(len(topic)) + topic.encode() + _length(1) + struct.pack("!i", partition)
        request += _length(len(brokers)) + struct.pack(f"!{len(brokers)}i", *brokers) + _NO_TAGS * 2
    request += _NO_TAGS
    host, port = broker.address().split(":")
    with socket.create_connection((host, int(port)), _TIMEOUT) as connection:
        connection.sendall(struct.pack("!i", len(request)) + request)
        with connection.makefile("rb") as answer:
            head = answer.read(_ANSWER.size)
    if len(head) < _ANSWER.size:
        raise ConnectionError(f"broker {broker.id} hung up on a reassignment")
    *_, error = _ANSWER.unpack(head)
    if error:
        raise ConnectionError(f"broker {broker.id} refused a reassignment with error {error}")


def _length(count: int) -> bytes:
    assert count < 127, "it would take a second byte"
    return bytes([count + 1])
