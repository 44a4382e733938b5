"""The library: data, codes, models and training. It knows nothing of Flower or Ray."""

__version__ = "0.2.0"
