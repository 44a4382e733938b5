"""Centralized training as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fedkanecoc.data.tables.categories import as_seen_in
from fedkanecoc.factory import make_centralized, make_model
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.fitting.familiarity import fit_familiarity_alone
from fedkanecoc.hardware import pick_device, standard_torch
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings

_DEFAULT = Settings.model_construct()


class ECOCKANClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A KAN per bit of an error-correcting output code.

    `X` is a table of numbers in any units with NaN for missing ones, or uint8 images of rows x
    height x width, with or without a last axis of channels. The parameters are the settings of the
    same names; `hidden` is a tuple of widths. After `fit`, `model_` is the torch module.
    """

    def __init__(
        self,
        *,
        head: str = _DEFAULT.head,
        codebook: str = _DEFAULT.codebook,
        bits: int = _DEFAULT.bits,
        decoding: str = _DEFAULT.decoding,
        features: str = _DEFAULT.features,
        backbone: str = _DEFAULT.backbone,
        feature_count: int = _DEFAULT.feature_count,
        turnable: bool | str = _DEFAULT.turnable,
        kan: str = _DEFAULT.kan,
        hidden: tuple[int, ...] = (),
        grid: int = _DEFAULT.grid,
        order: int = _DEFAULT.order,
        start: str = _DEFAULT.start,
        epochs: int = _DEFAULT.epochs,
        batch_size: int = _DEFAULT.batch_size,
        optimizer: str = _DEFAULT.optimizer,
        learning_rate: float | str = _DEFAULT.learning_rate,
        balance_classes: bool = _DEFAULT.balance_classes,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.head, self.codebook, self.bits, self.decoding = head, codebook, bits, decoding
        self.features, self.feature_count, self.turnable = features, feature_count, turnable
        self.kan, self.hidden, self.grid, self.order = kan, hidden, grid, order
        self.start, self.epochs, self.batch_size = start, epochs, batch_size
        self.optimizer, self.learning_rate = optimizer, learning_rate
        self.balance_classes, self.backbone = balance_classes, backbone
        self.device, self.n_jobs, self.random_state = device, n_jobs, random_state

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, allow_nd=True, ensure_all_finite="allow-nan")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class.")
        settings, examples = self._settings(), _examples(X)
        numbers = [f"x{place}" for place in range(X.shape[1])]
        schema = Schema(
            examples.shape[1:],
            tuple(map(str, self.classes_)),
            can_turn=settings.turnable == "true" and X.ndim > 2 and X.shape[1] == X.shape[2],
            columns=tuple(getattr(self, "feature_names_in_", numbers)) if X.ndim == 2 else (),
        )
        if schema.columns:
            schema = as_seen_in(examples, schema)

        with standard_torch():
            model = make_model(settings, schema).to(pick_device(settings.device))
            algorithm = make_centralized(settings, model.spec, learn_familiarity=False)
            rows = PooledRows(examples, labels, effective_n_jobs(self.n_jobs))
            _, history = algorithm.run(model, rows)
            self.loss_curve_ = [metrics["train_loss"] for metrics in history]
            fit_familiarity_alone(model, examples)
        self.model_ = model
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Not calibrated, since `fit` holds no rows out; `CalibratedClassifierCV` does."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, allow_nd=True, ensure_all_finite="allow-nan")
        return self.model_.predict_proba(_examples(X))

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _settings(self) -> Settings:
        values = {name.replace("_", "-"): value for name, value in self.get_params().items()}
        values["hidden"] = ",".join(map(str, np.ravel(values["hidden"])))
        del values["n-jobs"]
        seed = values.pop("random-state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return Settings.parse(values | {"mode": "centralized", "seed": seed})


def _examples(X: np.ndarray) -> np.ndarray:
    if X.ndim == 2:
        return X.astype(np.float64)
    if X.dtype != np.uint8 or X.ndim > 4 or X.shape[3:] > (4,):
        raise ValueError(
            f"Images should be uint8, with up to 4 channels last, not {X.dtype} of {X.shape}."
        )
    return X.reshape(*X.shape[:3], -1)
