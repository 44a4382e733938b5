"""What the sums before the first step cost each client, known before any is asked for."""

from fedkanecoc.features.maps import count_maps
from fedkanecoc.fitting.findings import MOST_EXCHANGES
from fedkanecoc.fitting.quantiles import EXACT, FIRST_EDGES
from fedkanecoc.fitting.symmetry import probe_spec
from fedkanecoc.models.design import count_columns
from fedkanecoc.models.familiarity import MOST_TRAITS
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.privacy.fixed_point import WORD_BYTES

_FLOAT32_BYTES = 4
_KEY_BYTES = 40_000  # for the keys behind all masks, among ten clients; more clients send more
_FLOAT64 = 2  # words, with masks or without


def bytes_of_sums(
    spec: ModelSpec, *, is_masked: bool, tries_symmetry: bool, hinge_steps: int
) -> int:
    """At most, for a model with a closed form."""
    words = _words_of_closed_form(spec) + _words_of_familiarity(spec)
    if tries_symmetry:
        words += 2 * _words_of_closed_form(probe_spec(spec))
    coefficients = len(spec.class_names) * count_columns(spec)
    if spec.is_multi_label:
        words += MOST_EXCHANGES * _FLOAT64 * coefficients
    else:
        words += hinge_steps * (coefficients + _FLOAT64 * 2)
    return words * WORD_BYTES + _KEY_BYTES if is_masked else words * _FLOAT32_BYTES


def _words_of_closed_form(spec: ModelSpec) -> int:
    """With the features that it reads. Only the Gram matrix is in float32."""
    width, classes = count_columns(spec), len(spec.class_names)
    counts = 2 * 2 * classes  # of rows and of known findings, which may be asked for twice
    if spec.columns:
        bins = FIRST_EDGES + 1 + (EXACT.histograms - 1) * (EXACT.edges + 1)
        features = spec.inputs * bins
    else:
        features = 0 if spec.reads_pixels else _count_moments(spec, spec.inputs)
    return width * (width + 1) // 2 + _FLOAT64 * (counts + features + classes * width + 2)


def _words_of_familiarity(spec: ModelSpec) -> int:
    if spec.reads_pixels:  # which need filters for this alone
        counts = 2 * len(spec.class_names)
        return _FLOAT64 * ((MOST_TRAITS + 1) ** 2 + counts + _count_moments(spec, MOST_TRAITS))
    return _FLOAT64 * (min(spec.inputs, MOST_TRAITS) + 1) ** 2


def _count_moments(spec: ModelSpec, features: int) -> int:
    """Of an image's maps, and of so many features."""
    return (count_maps(spec.shape, spec.symmetric) + 1) ** 2 + 2 * features + 1
