"""pglsn_kafka against Debezium: `make compare`. from-debezium.md and recipes.md rest on it."""
