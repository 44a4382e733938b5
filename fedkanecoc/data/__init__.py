"""Data sets and their shards."""
