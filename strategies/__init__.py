"""The Flower strategies: sampling, per-bit aggregation, server optimisers, the round loop."""
