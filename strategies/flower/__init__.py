"""Reaching clients through a Flower `Grid`."""
