"""How often the 95% intervals hold the true score: `python -m benchmarks.coverage`."""

import numpy as np
from scipy.special import softmax

from fedkanecoc.inspection.intervals import intervals
from fedkanecoc.inspection.site_scores import score_rows
from fedkanecoc.metrics import score

# Patients, their mean number of rows, the classes' shares, and how far the true class leads.
STUDIES = [
    (40, 1, (0.5, 0.5), 1.3),
    (180, 1, (0.45, 0.55), 1.3),
    (200, 1, (0.9, 0.1), 2.5),
    (140, 1, (0.25, 0.1, 0.05, 0.6), 2.8),
    (3000, 1, (0.125,) * 8, 4),
    (15, 6, (0.5, 0.5), 1.5),
    (40, 5, (0.4, 0.6), 1.3),
    (150, 4, (0.2, 0.3, 0.5), 1.8),
]
_ROWS_OF_THE_TRUTH = 300_000


def coverage(
    patients: int, visits: int, shares: tuple[float, ...], lead: float, studies: int = 500
) -> dict[str, float]:
    """Three quarters of the noise in a row's answer is its patient's."""
    rng, classes = np.random.default_rng(1), len(shares)

    def study(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        groups = np.arange(count).repeat(rng.integers(1, 2 * visits, count))
        labels = rng.choice(classes, count, p=shares)[groups]
        noise = rng.normal(0, 0.85, (count, classes))[groups]
        noise += rng.normal(0, 0.5, noise.shape)
        return labels, softmax(noise + lead * np.eye(classes)[labels], axis=1), groups

    truth = score(*study(_ROWS_OF_THE_TRUTH // visits)[:2])
    hits = dict.fromkeys(truth, 0)
    for _ in range(studies):
        scored = score_rows(*study(patients))
        for name, bounds in intervals(scored["scores"], scored["precisions"]).items():
            hits[name] += bool(bounds and bounds[0] <= truth[name] <= bounds[1])
    return {name: count / studies for name, count in hits.items()}


if __name__ == "__main__":
    for design in STUDIES:
        print(design, coverage(*design), flush=True)
