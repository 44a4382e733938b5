"""How much of the machine a run may take."""

from joblib import cpu_count

from fedkanecoc.settings import Settings


def usable_cores(settings: Settings) -> int:
    """Affinity masks and container limits count."""
    cores: int = cpu_count()
    return min(settings.workers or cores, cores)
