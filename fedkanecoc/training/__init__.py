"""The one training loop, and the optimisers under it."""
