"""What a network's logits mean: the bits of a codeword, classes, or findings."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedkanecoc.codes.decoding import decode_tensor
from fedkanecoc.models.spec import ModelSpec

# Label shares are pulled this far towards even. Taken as they are, an outcome that a client lacks
# would get so large an offset that its rows taught nothing about that outcome.
_SHRINKAGE = 0.3


class Task(nn.Module):
    """A model's head. It turns labels into `questions`, each with its own logits and outcomes: a
    yes-or-no question per bit, or a single question whose outcomes are the classes."""

    questions: int

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each row's negative log-likelihood, summed over the questions."""
        raise NotImplementedError

    def decode(self, logits: Tensor) -> Tensor:
        """Rows x classes, in float64: log-probabilities, up to a constant and the temperature."""
        raise NotImplementedError

    def class_targets(self) -> np.ndarray:
        """Classes x logits: what a least-squares fit aims at."""
        raise NotImplementedError

    def outcome_counts(self, class_counts: np.ndarray) -> np.ndarray:
        """Questions x outcomes: how many rows have each."""
        raise NotImplementedError

    def logit_offsets(
        self, class_counts: np.ndarray, offset: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """What to add to each logit, so that each outcome's log-probability moves by
        `offset(outcome_counts)`."""
        raise NotImplementedError

    def class_scores(self, logits: np.ndarray) -> np.ndarray:
        """As `decode`, for an array."""
        return self.decode(torch.tensor(logits, device="cpu")).numpy()

    def logits_for(self, class_scores: np.ndarray) -> np.ndarray:
        """Logits that `decode` to these scores, up to a constant and any bound on a bit's vote."""
        targets = self.class_targets()
        decoded = self.class_scores(targets)
        decoded -= decoded.mean(axis=1, keepdims=True)
        centred = class_scores - class_scores.mean(axis=1, keepdims=True)
        return centred @ np.linalg.pinv(decoded, rcond=1e-6) @ targets

    def log_prior(self, class_counts: np.ndarray) -> np.ndarray:
        """The logits that the label counts alone would give."""
        return self.logit_offsets(class_counts, lambda counts: np.log(_shrunk_shares(counts)))

    def label_variance(self, class_counts: np.ndarray) -> np.ndarray:
        """Per question, p (1 - p). It is smallest where the rows show only one outcome."""
        shares = _shrunk_shares(self.outcome_counts(class_counts))
        return np.sum(shares * (1 - shares), axis=1) / 2


class EcocHead(Task):
    """A logit for each column of the codebook."""

    targets: Tensor

    def __init__(self, codebook: np.ndarray, decoding: str, erased: Sequence[int] = ()) -> None:
        super().__init__()
        self.codebook, self.decoding, self.erased = codebook, decoding, erased
        self.questions = codebook.shape[1]
        self.register_buffer("targets", torch.tensor(codebook > 0).float(), persistent=False)

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = self.targets[labels]
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)

    def decode(self, logits: Tensor) -> Tensor:
        return decode_tensor(logits, self.codebook, self.decoding, self.erased)

    def class_targets(self) -> np.ndarray:
        return self.codebook.astype(float)

    def outcome_counts(self, class_counts: np.ndarray) -> np.ndarray:
        return np.c_[class_counts @ (self.codebook < 0), class_counts @ (self.codebook > 0)]

    def logit_offsets(
        self, class_counts: np.ndarray, offset: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        of_zero, of_one = offset(self.outcome_counts(class_counts)).T
        return of_one - of_zero


class SoftmaxHead(Task):
    """A logit for each class."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.questions, self.classes = 1, classes

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, reduction="none")

    def decode(self, logits: Tensor) -> Tensor:
        return logits.double()

    def class_targets(self) -> np.ndarray:
        return np.eye(self.classes)

    def outcome_counts(self, class_counts: np.ndarray) -> np.ndarray:
        return class_counts[None]

    def logit_offsets(
        self, class_counts: np.ndarray, offset: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        return offset(self.outcome_counts(class_counts))[0]


class FindingsHead(Task):
    """A logit for each finding, or for some of them. Labels are rows x all findings."""

    def __init__(self, findings: Sequence[int]) -> None:
        super().__init__()
        self.findings, self.questions = list(findings), len(findings)

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """A finding that is not known costs nothing."""
        own = labels[:, self.findings].to(logits.dtype)
        losses = functional.binary_cross_entropy_with_logits(logits, own.clamp(0), reduction="none")
        return (losses * (own >= 0)).sum(1)

    def decode(self, logits: Tensor) -> Tensor:
        return logits.double()

    def class_targets(self) -> np.ndarray:
        return np.eye(self.questions)


def make_head(spec: ModelSpec) -> Task:
    if not spec.codebook:
        return SoftmaxHead(len(spec.class_names))
    if spec.is_multi_label:
        return FindingsHead(np.argmax(spec.codebook, axis=0).tolist())
    return EcocHead(np.array(spec.codebook), spec.decoding, spec.erased)


def _shrunk_shares(outcome_counts: np.ndarray) -> np.ndarray:
    shares = outcome_counts / outcome_counts.sum(axis=1, keepdims=True)
    return (1 - _SHRINKAGE) * shares + _SHRINKAGE / shares.shape[1]
