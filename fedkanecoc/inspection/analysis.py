"""Where a model errs on labelled rows. All of it fits in JSON."""

from typing import Any

import numpy as np

from fedkanecoc.inspection.verdicts import verdicts
from fedkanecoc.metrics import confusion
from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import Reading

_REFERRED = np.arange(0, 51, 2) / 100
_CONFIDENCE_BINS = 10


def analyse(model: Model, reading: Reading, labels: np.ndarray) -> dict[str, Any]:
    said = verdicts(model, reading)
    right = said.classes == labels
    surest_first = right[np.argsort(-said.confidence, kind="stable")]
    kept = np.ceil(np.round((1 - _REFERRED) * len(labels), 6)).astype(int)
    bins = np.minimum(said.confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    facts = {
        "confusion": confusion(labels, said.classes, len(model.spec.class_names)).tolist(),
        "referred": _REFERRED.tolist(),
        "accuracy_of_the_rest": (surest_first.cumsum()[kept - 1] / kept).tolist(),
        "calibration_error": np.abs(np.bincount(bins, said.confidence - right)).sum() / len(labels),
    }
    if model.spec.codebook:
        wrong = (reading.logits > 0) != (np.array(model.spec.codebook)[labels] > 0)
        counts = wrong.sum(axis=1)
        facts |= {
            "codebook": model.spec.codebook,
            "bit_accuracy": (1 - wrong.mean(axis=0)).tolist(),
            # Rows by their number of wrong bits.
            "decoded": np.bincount(counts[right], minlength=counts.max() + 1).tolist(),
            "missed": np.bincount(counts[~right], minlength=counts.max() + 1).tolist(),
        }
    return facts
