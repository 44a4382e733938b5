"""Simulated clients that misbehave, to study robust aggregation with."""

from functools import lru_cache

import torch

from fedkanecoc.models.classifier import Weights
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings


@lru_cache(maxsize=1)
def attackers(settings: Settings) -> frozenset[int]:
    order = generator(settings.seed, "attackers").permutation(settings.clients)
    return frozenset(order[: settings.attackers].tolist())


def tamper(settings: Settings, bits: list[int], start: Weights, trained: Weights) -> Weights:
    """What an attacker sends for these bits instead. Flipped labels have done their work."""
    if settings.attack == "flip-labels":
        return trained
    factor = settings.attack_scale * (1 if settings.attack == "scale" else -1)
    chosen = settings.attacked_bits or bits
    factors = torch.tensor([factor if bit in chosen else 1.0 for bit in bits])
    return {
        name: start[name].lerp(tensor, factors.to(tensor).view(-1, *[1] * (tensor.ndim - 1)))
        for name, tensor in trained.items()
    }
