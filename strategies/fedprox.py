"""FedProx (Li et al. 2020): clients add `mu / 2 |w - w_server|^2` to their loss."""

from functools import partial

from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Proximal


def fedprox(settings: Settings) -> Parts:
    return Parts(objective=partial(Proximal, mu=settings.proximal_mu))
