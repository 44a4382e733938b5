"""Multi-label data: each row has any number of findings, and some may not be known."""

import numpy as np

from fedkanecoc.errors import RunError

UNKNOWN = -1


def labels_of_array(labels: np.ndarray, count: int) -> np.ndarray:
    """Text for one label a row; or else rows x findings."""
    if labels.size == count:
        if any(label is None or label != label for label in labels.flat):
            raise RunError("a label is missing")
        return labels.ravel().astype(str)
    if labels.ndim != 2 or len(labels) != count or labels.dtype.kind not in "buif":
        raise RunError(
            f"the labels have the shape {labels.shape}, and should be one for each of the "
            f"{count:,} examples, or a row of findings for each"
        )
    return as_findings(labels)


def as_findings(values: np.ndarray) -> np.ndarray:
    findings = np.nan_to_num(values.astype(np.float64), nan=UNKNOWN)
    if not np.isin(findings, (1, 0, UNKNOWN)).all():
        raise RunError("a finding should be 1, 0, or for not known, -1 or NaN")
    return findings.astype(np.int8)


def are_one_hot(findings: np.ndarray) -> bool:
    return bool((findings >= 0).all() and (findings.sum(axis=1) == 1).all())
