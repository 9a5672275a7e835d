"""Faults under load, then a comparison of the committed rows with Kafka. See docs/chaos.md."""
