"""Compare pglsn_kafka's records with Debezium's, and cut over from one to the other."""

import argparse
import time

from harness import Installation, Kafka
from harness.debezium import DEBEZIUM_VERSION, Debezium

from . import avro, captures, cutover, recipes, records, sink
from .peers import Peers

CASES = {
    case.__name__: case
    for case in (
        records.default_outbox,
        records.binary_payloads_and_other_columns,
        records.deliberate_differences,
        recipes.quarkus_outbox,
        recipes.json_without_schemas,
        recipes.json_with_schemas,
        recipes.expanded_payload,
        recipes.envelope_and_topic_regex,
        captures.types_and_options,
        captures.keys_and_identities,
        captures.deliberate_capture_differences,
        avro.avro_schemas_and_values,
        sink.jdbc_sink,
        cutover.cut_over,
        cutover.back_before_the_slot_is_dropped,
        cutover.connector_with_other_tables,
        cutover.whole_connector,
    )
}
# These add nothing about a decoder to what the others compare, so they run with the native one.
_OF_ANY_DECODER = (
    "avro_schemas_and_values",
    "jdbc_sink",
    "back_before_the_slot_is_dropped",
    "connector_with_other_tables",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--decoder", choices=["wal2json", "native"], help="by default both")
    arguments = parser.parse_args()
    installation = Installation()
    stage = installation.stage()
    decoders = ["wal2json", "native"] if installation.has_wal2json else ["native"]
    if arguments.decoder:
        decoders = [arguments.decoder]
    print(f"{installation.version}, Debezium {DEBEZIUM_VERSION}", flush=True)
    with (
        Kafka(auto_create=False) as kafka,
        Debezium(kafka, flush_interval_ms=None, jdbc_sink=True) as debezium,
    ):
        for decoder in decoders:
            for name in arguments.only:
                if name in _OF_ANY_DECODER and decoder != "native":
                    continue
                start = time.monotonic()
                CASES[name](Peers(stage, kafka, debezium, decoder))
                print(f"ok: {name}, {decoder}, {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
