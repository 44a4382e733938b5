"""What the bank's logits mean: the bits of a codeword, or classes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedkanecoc.codes.decoding import decode

# Label shares are pulled this far towards even. Taken as they are, a side that a client lacks
# would get so large an offset that its rows taught nothing about that side.
_SHRINKAGE = 0.3


class EcocHead(nn.Module):
    """One network per column of the codebook, each with one logit."""

    targets: Tensor

    def __init__(self, codebook: np.ndarray, decoding: str, erased: Sequence[int] = ()) -> None:
        super().__init__()
        self.codebook, self.decoding, self.erased = codebook, decoding, erased
        self.networks, self.outputs = codebook.shape[1], 1
        self.register_buffer("targets", torch.tensor(codebook > 0).float(), persistent=False)

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Of each row. Summed over bits, so that each gets the gradient it would get alone."""
        targets = self.targets[labels]
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)

    def log_prior(self, class_counts: np.ndarray) -> np.ndarray:
        """The logits that the label counts alone would give."""
        ones = self._share_of_ones(class_counts)
        return np.log(ones / (1 - ones))

    def label_variance(self, class_counts: np.ndarray) -> np.ndarray:
        """Per network: smallest where the rows show only one side of its question."""
        ones = self._share_of_ones(class_counts)
        return ones * (1 - ones)

    def class_scores(self, logits: np.ndarray) -> np.ndarray:
        """Rows x classes: log-probabilities, up to a constant and the temperature."""
        return decode(logits, self.codebook, self.decoding, self.erased)

    def class_targets(self) -> np.ndarray:
        """Classes x logits: what a least-squares fit aims at."""
        return self.codebook.astype(float)

    def _share_of_ones(self, class_counts: np.ndarray) -> np.ndarray:
        return _shrunk(class_counts @ (self.codebook > 0) / class_counts.sum(), sides=2)


class SoftmaxHead(nn.Module):
    """The vanilla KAN: one network with a logit per class. Methods as in `EcocHead`."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.networks, self.outputs = 1, classes

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, reduction="none")

    def log_prior(self, class_counts: np.ndarray) -> np.ndarray:
        return np.log(self._shares(class_counts))

    def label_variance(self, class_counts: np.ndarray) -> np.ndarray:
        shares = self._shares(class_counts)
        return np.sum(shares * (1 - shares), keepdims=True) / 2

    def class_scores(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(np.float64)

    def class_targets(self) -> np.ndarray:
        return np.eye(self.outputs)

    def _shares(self, class_counts: np.ndarray) -> np.ndarray:
        return _shrunk(class_counts / class_counts.sum(), sides=self.outputs)


def _shrunk(shares: np.ndarray, sides: int) -> np.ndarray:
    return (1 - _SHRINKAGE) * shares + _SHRINKAGE / sides
