"""Timings of the product beside its baselines. Not part of the package."""
