"""The rows of a run's `predictions.csv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedkanecoc.data.study import Study

PROBABILITY = "probability of "  # and then a class's name


def prediction_columns(
    study: Study,
    rows_by_site: Mapping[str, np.ndarray],
    probabilities: np.ndarray,
    client: int | None,
    personal: Mapping[str, np.ndarray],
) -> dict[str, Any]:
    """`client` owns a local model. `personal` has each site's probabilities by its own model."""
    test, count = study.dataset.test, len(probabilities)
    sites, own = np.full(count, "", object), np.full(count, "", object)
    for site, rows in rows_by_site.items():
        sites[rows] = site
        if site in personal:
            own[rows] = personal[site].argmax(axis=1)

    labels, predicted = test.labels, probabilities.argmax(axis=1)
    if study.dataset.schema.is_multi_label:
        labels, predicted = (_listed(marks) for marks in (labels == 1, probabilities > 0.5))

    columns = {"index": range(count), "label": labels, "predicted": predicted}
    if client is not None:
        columns["client"] = [client] * count
    columns |= {"input": test.names, "site": sites}
    if personal:
        columns["predicted_personal"] = own
    for name, values in zip(study.dataset.schema.class_names, probabilities.T, strict=True):
        columns[PROBABILITY + name] = [f"{value:.8g}" for value in values.tolist()]
    return columns


def _listed(marks: np.ndarray) -> np.ndarray:
    """The numbers of each row's findings, as `2|5`."""
    return np.array(["|".join(map(str, np.flatnonzero(row))) for row in marks])
