"""The one training loop, and the steps and objectives under it."""
