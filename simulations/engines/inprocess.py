"""The default engine: server and clients in this process, without Flower."""

from simulations.experiment import run_experiment as run

__all__ = ["run"]
