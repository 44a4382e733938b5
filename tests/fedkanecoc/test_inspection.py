import numpy as np
import pytest
import torch
from scipy.special import softmax

from fedkanecoc.fitting.calibration import calibrate
from fedkanecoc.inspection.analysis import analyse
from fedkanecoc.inspection.edge_functions import strongest_edges
from fedkanecoc.inspection.occlusion import Occlusion
from fedkanecoc.inspection.verdicts import referral_threshold, verdicts
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.readings import Reading
from fedkanecoc.models.spec import ModelSpec
from tests.helpers import fitted, rng, small_model, small_rows


def read(logits):
    none = np.zeros(len(logits), bool)
    return Reading(logits, logits, none, none)


def test_calibration_finds_a_known_temperature_and_thresholds():
    true, model = rng().normal(0, 2, (20_000, 4)), small_model(bits=0)
    labels = (softmax(true, axis=1).cumsum(axis=1) < rng(1).random((len(true), 1))).sum(axis=1)
    calibrate(model, read(4 * true), labels)
    assert model.spec.temperature == pytest.approx(4, rel=0.1)
    assert analyse(model, read(4 * true), labels)["calibration_error"] < 0.02
    below = verdicts(model, read(4 * true)).confidence < referral_threshold(model, 0.2)
    assert below.mean() == pytest.approx(0.2, abs=1e-3)


def test_a_few_right_rows_give_no_certainty():
    model, logits = small_model(bits=0), 9 * np.eye(4)
    calibrate(model, read(logits), np.arange(4))
    assert 0.6 < verdicts(model, read(logits)).confidence.max() < 0.9


def test_an_analysis_worked_by_hand():
    model = Classifier(ModelSpec((1, 1, 1), ("a", "b"), ((1, 1, 1), (-1, -1, -1))), rng())
    logits = np.array([[5.0, 5, 5], [4, 4, -1], [-1, -1, 1], [-4, -4, -4], [-3, 1, -3]])
    facts = analyse(model, read(logits), np.array([0, 0, 0, 1, 1]))
    assert facts["confusion"] == [[2, 1], [0, 2]]
    assert facts["bit_accuracy"] == pytest.approx([0.8, 0.6, 0.8])
    assert (facts["decoded"], facts["missed"]) == ([2, 2, 0], [0, 0, 1])
    rest = dict(zip(facts["referred"], facts["accuracy_of_the_rest"], strict=True))
    assert (rest[0], rest[0.18], rest[0.2]) == (0.8, 0.8, 1)
    assert verdicts(model, read(logits)).margin == pytest.approx(np.abs(logits.mean(axis=1)))


@pytest.mark.parametrize("kan", ["bspline", "linear", "faster"])
def test_a_bits_edges_add_up_to_its_logit(kan):
    model, (images, _) = small_model(kan=kan, hidden=(), scale=True), small_rows()
    edges = strongest_edges(model, images, 2, 99)
    x = model.bank.layers[0].edge_arguments(torch.tensor(images).flatten(1) / 127.5 - 1).numpy()
    total = sum(np.interp(x[:, edge.source], edge.x, edge.y) for edge in edges)
    np.testing.assert_allclose(total, model.logits(images)[:, 2], atol=2e-3)
    assert [edge.spread for edge in edges] == sorted((e.spread for e in edges), reverse=True)


def test_the_maps_find_the_square_that_holds_each_class():
    labels = np.arange(400) % 4
    images = rng().integers(100, size=(400, 7, 7, 1), dtype=np.uint8)
    images[range(400), labels, 5] += 150
    model = fitted(small_model(shape=(7, 7, 1), hidden=(), centred=True), images, labels)
    occlusion = Occlusion(model, images)
    maps = occlusion.class_maps(images[:40], labels[:40])
    assert maps.argmax(axis=1).tolist() == [5, 12, 19, 26]
    check = occlusion.faithfulness(images[40:120], labels[40:120], maps, rng())
    assert max(check.by_own_map, check.by_class_map) < check.at_random - 0.05 < check.whole
