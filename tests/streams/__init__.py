"""Streams, on real processes, with the real Kafka client."""
