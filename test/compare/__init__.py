"""pglsn_kafka against Debezium: `make compare`. docs/from-debezium.md rests on it."""
