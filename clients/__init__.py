"""The Flower ClientApp: holds a shard, trains on it, reports."""
