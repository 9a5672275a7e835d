"""The settings of Debezium and of librdkafka alone: the fastest of those that were tried."""

from harness.debezium import CONNECT_VERSION, DEBEZIUM_VERSION

HEAP_MB = 192
# Large payloads and many topics fill Debezium's queue and its producer's buffer.
LARGE_HEAP_MB = 768
CACHED_ROWS = 20_000  # twice the table that has long values

_FEW_PARTITIONS = 12


def debezium_jvm(heap_mb: int) -> list[str]:
    return [f"-Xms{heap_mb}m", f"-Xmx{heap_mb}m", "-XX:+UseParallelGC"]


def debezium_tuning(
    partitions: int = _FEW_PARTITIONS, size: int = 200, low_latency: bool = False
) -> dict[str, object]:
    linger_ms = 0 if low_latency else 100 if partitions > _FEW_PARTITIONS else 10
    return {
        "max.batch.size": 8192,
        "max.queue.size": 32768,
        # To count the queue's bytes costs a walk over each record, so small ones go uncounted.
        "max.queue.size.in.bytes": 128 << 20 if size > 1000 else 0,
        "poll.interval.ms": 1 if low_latency else 10,
        "skipped.operations": "u,d,t",
        "tombstones.on.delete": "false",
        "column.exclude.list": "queue.events.added_at",
        "extended.headers.enabled": "false",
        "producer.override.acks": "all",
        "producer.override.enable.idempotence": "true",
        "producer.override.max.in.flight.requests.per.connection": 5,
        "producer.override.compression.type": "none",
        "producer.override.linger.ms": linger_ms,
        # Each open batch takes its whole size from buffer.memory.
        "producer.override.batch.size": min(512 << 10, (32 << 20) // partitions),
        "producer.override.buffer.memory": 64 << 20,
        "producer.override.send.buffer.bytes": -1,
    }


def debezium_table_tuning(
    partitions: int = _FEW_PARTITIONS, has_large_rows: bool = False
) -> dict[str, object]:
    batch = 1024 if has_large_rows else 4096
    return {
        **debezium_tuning(partitions),
        "max.batch.size": batch,
        "max.queue.size": 4 * batch,
        "skipped.operations": "t",
        "tombstones.on.delete": "true",
        "snapshot.fetch.size": 10240,
    }


def debezium_reselect_tuning(cached_rows: int = 0) -> dict[str, object]:
    """It asks the server for the one long column, and only where the WAL lacks it."""
    options: dict[str, object] = {
        "type": "io.debezium.processors.reselect.ReselectColumnsPostProcessor",
        "reselect.columns.include.list": "public.orders0:details",
        "reselect.null.values": "false",
        "reselect.use.event.key": "true",
    }
    if cached_rows:
        options |= {"reselect.cache.enabled": "true", "reselect.cache.max.size": cached_rows}
    return {
        "post.processors": "reselect",
        **{f"post.processors.reselect.{name}": value for name, value in options.items()},
    }


def direct_tuning(partitions: int = _FEW_PARTITIONS, size: int = 200) -> dict[str, object]:
    """librdkafka sends one partition in a request, so many partitions need a deep window."""
    is_wide = partitions > _FEW_PARTITIONS
    return {
        "enable.idempotence": "true",
        "partitioner": "murmur2_random",
        "socket.nagle.disable": "true",
        "linger.ms": 50 if is_wide else 5,
        "queue.buffering.max.messages": 200_000 if is_wide else min(100_000, (64 << 20) // size),
    }


def describe(heap_mb: int) -> str:
    debezium = {
        "for latency": debezium_tuning(low_latency=True),
        "for 10 kB": debezium_tuning(size=10_000),
        "for 200 topics of 6 partitions": debezium_tuning(1200),
        "for 1,000 topics": debezium_tuning(1000),
        "for a captured table, with JsonConverter and no router": debezium_table_tuning(),
    }
    tables = {
        "and then for 200 tables": debezium_table_tuning(1200),
        "or for wide rows, large jsonb and schemas": debezium_table_tuning(has_large_rows=True),
    }
    cache = {"and for its cache": debezium_reselect_tuning(CACHED_ROWS)}
    direct = {"for 10 kB": direct_tuning(size=10_000), "for many topics": direct_tuning(1000)}
    return "\n".join(
        [
            f"Debezium {DEBEZIUM_VERSION} with pgoutput, its outbox router and string converters, "
            f"on standalone Kafka Connect {CONNECT_VERSION} with "
            f"`{' '.join(debezium_jvm(heap_mb))}`. For large payloads, large rows and many topics "
            f"the heap is {LARGE_HEAP_MB} MB.\n\n```properties",
            *_lines(debezium_tuning(), {}),
            *_differences(debezium, debezium_tuning()),
            *_differences(tables, debezium_table_tuning()),
            *_differences({"and then for long values": debezium_reselect_tuning()}, {}),
            *_differences(cache, debezium_reselect_tuning()),
            "```\n\nlibrdkafka alone:\n\n```properties",
            *_lines(direct_tuning(), {}),
            *_differences(direct, direct_tuning()),
            "```",
        ]
    )


def _lines(settings: dict[str, object], known: dict[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in settings.items() if value != known.get(name)]


def _differences(cases: dict[str, dict[str, object]], known: dict[str, object]) -> list[str]:
    return [line for case, each in cases.items() for line in (f"# {case}", *_lines(each, known))]
