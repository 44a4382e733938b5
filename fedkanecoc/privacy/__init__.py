"""Differential privacy: the noise, and the budget that it is paid from."""
