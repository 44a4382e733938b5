"""FedNova (Wang et al. 2020): the server averages the clients' changes per step, so that a client
that takes many steps cannot drag the model towards its own optimum.

    w <- w + (sum_i p_i tau_i) * sum_i p_i (w_i - w) / tau_i

`tau_i` counts a client's steps, and `p_i` is its share of the rows. This is the form for plain SGD.
"""

from fedkanecoc.algorithms.aggregation import NormalizedMean
from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.settings import Settings


def fednova(settings: Settings) -> Parts:
    return Parts(aggregator=NormalizedMean)
