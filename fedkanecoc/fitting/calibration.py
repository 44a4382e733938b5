"""Making a model's confidence mean what it says, on held-out rows."""

from dataclasses import replace

import numpy as np

from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import Reading
from fedkanecoc.queries.evaluation import TEMPERATURES, temperature_losses


def calibrate(model: Model, reading: Reading, labels: np.ndarray) -> None:
    """Set the temperature that makes these labels likeliest (Guo et al. 2017), and keep the
    percentiles of the confidence, to choose a threshold for referral from."""
    losses = temperature_losses(model.head.class_scores(reading.logits), labels)
    model.spec = replace(model.spec, temperature=best_temperature(losses, len(labels)))
    confidence = model.beliefs(reading).max(axis=1)
    percentiles = np.percentile(confidence, range(101)).tolist()
    model.spec = replace(model.spec, confidence_percentiles=tuple(percentiles))


def calibrate_findings(model: Model, logits: np.ndarray, findings: np.ndarray) -> None:
    """A logistic regression on each logit (Platt 1999). It keeps the order of the rows, and a
    made-up row of each outcome keeps it finite."""
    from scipy.optimize import minimize

    def fitted(x: np.ndarray, is_present: np.ndarray) -> tuple[float, float]:
        present, absent = is_present.sum(), (~is_present).sum()
        targets = np.where(is_present, (present + 1) / (present + 2), 1 / (absent + 2))

        def loss(line: np.ndarray) -> float:
            z = line[0] * x + line[1]
            return np.sum(np.logaddexp(0, z) - targets * z) + (line[0] - 1) ** 2 / 2

        factor, offset = minimize(loss, [1, 0], bounds=[(0.01, None), (None, None)]).x
        return float(factor), float(offset)

    pairs = zip(logits.T.astype(np.float64), findings.T, strict=True)
    lines = tuple(fitted(x[known >= 0], known[known >= 0] == 1) for x, known in pairs)
    model.spec = replace(model.spec, finding_calibration=lines)


def best_temperature(losses: np.ndarray, rows: float) -> float:
    """Minimise the negative log-likelihood with one made-up error added, so that a small split
    without errors does not drive the temperature to 0."""
    return float(TEMPERATURES[(losses @ [1, 1 / (rows + 1)]).argmin()])
