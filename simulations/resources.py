"""How much of the machine a run may take."""

from joblib import cpu_count

from fedkanecoc.settings import Settings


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
