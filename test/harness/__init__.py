"""Throwaway PostgreSQL servers and Kafka clusters for the tests, the demo and the benchmarks."""

import gc

from .install import Installation, Stage
from .kafka import Broker, Kafka
from .kafka_client import KafkaClient, Record
from .ports import free_port
from .postgres import Postgres
from .relay import Relay, relay_settings
from .wait import wait_until

# By default the collector runs after each 700 new objects, and reading a topic makes millions.
gc.set_threshold(50_000)

__all__ = [
    "Broker",
    "Installation",
    "Kafka",
    "KafkaClient",
    "Postgres",
    "Record",
    "Relay",
    "Stage",
    "free_port",
    "relay_settings",
    "wait_until",
]
