"""Differential privacy: bounded sums, their noise, its budget, and the fit made from them."""
