"""How much of the machine, or of a cluster, a run may take."""

from collections.abc import Sequence
from typing import NamedTuple

from joblib import cpu_count

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings

_RAY_STEPS = 10_000  # Ray counts resources in ten-thousandths


class Node(NamedTuple):
    cpus: int
    gpus: int


class Sharing(NamedTuple):
    workers: int  # how many run at once
    gpu_share: float  # of each


def usable_cores(settings: Settings) -> int:
    """Affinity masks and container limits count."""
    cores: int = cpu_count()
    return min(settings.workers or cores, cores)


def usable_gpus(settings: Settings) -> int:
    if settings.device == "cpu":
        return 0
    import torch

    from fedkanecoc.hardware import pick_device

    return torch.cuda.device_count() if pick_device(settings.device).type == "cuda" else 0


def uses_gpus(settings: Settings) -> bool:
    """On a cluster they may all be on other nodes."""
    return settings.device == "cuda" or usable_gpus(settings) > 0


def share_out(nodes: Sequence[Node], settings: Settings) -> Sharing:
    """How Ray's workers fit on `nodes`. Ray would wait forever for a share that none has."""
    cpus, share = settings.client_cpus, settings.client_gpus
    if cpus > (most := max(node.cpus for node in nodes)):
        raise RunError(f"client-cpus: {cpus} is more than the {most} usable cores.")
    places = [(node.cpus // cpus, node.gpus) for node in nodes if node.cpus >= cpus]
    with_gpus = [(count, gpus) for count, gpus in places if gpus and settings.device != "cpu"]
    if not with_gpus:
        if share or settings.device == "cuda":
            whose = "the cluster has" if settings.ray_address else "torch sees"
            raise RunError(f"{'client-gpus' if share else 'device'}: {whose} no GPU to give out.")
        return Sharing(sum(count for count, _ in places), 0.0)
    share = share or _RAY_STEPS // max(-(-count // gpus) for count, gpus in with_gpus) / _RAY_STEPS
    each = _RAY_STEPS // max(1, round(share * _RAY_STEPS))
    workers = sum(min(count, gpus * each) for count, gpus in with_gpus)
    # Flower adds up shares across a node's GPUs, but no worker can straddle two.
    return Sharing(workers, _RAY_STEPS // each / _RAY_STEPS)
