"""A frozen pretrained network under the KANs. All but one test use a tiny one with random
weights."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from fedkanecoc.errors import RunError
from fedkanecoc.features import backbone, weights
from fedkanecoc.features.backbone import Backbone, describe_backbone
from fedkanecoc.features.cache import cached
from fedkanecoc.models.export import Predictor, onnx_bytes
from fedkanecoc.models.files import load_model
from simulations.api import Run
from tests.helpers import call, evaluated, rng, simulate, write_images
from tests.simulations.test_deployment import PAIR, serve

IMAGES = rng().integers(256, size=(5, 32, 32, 3), dtype=np.uint8)


def write_backbone(folder, name="test_vit", seed=0):
    torch.manual_seed(seed)
    network = timm.create_model(name, num_classes=0)
    folder.mkdir()
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "num_classes": 0, "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return {"backbone": str(folder), "backbone-size": 32}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDKANECOC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def passes(monkeypatch):
    """A list that gains an entry for each image that goes through a network."""
    seen, forward = [], backbone._Pooled.forward
    monkeypatch.setattr(
        backbone._Pooled, "forward", lambda self, x: seen.extend(x) or forward(self, x)
    )
    return seen


@pytest.mark.parametrize("name", ["test_vit", "test_convnext"])
def test_the_deepest_features_are_timms_own(tmp_path, name):
    folder = write_backbone(tmp_path / "net", name)["backbone"]
    spec = describe_backbone(folder, 32)
    size = {"img_size": 32} if "vit" in name else {}
    network = timm.create_model(f"local-dir:{folder}", pretrained=True, **size).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        last = network.forward_features(
            ((torch.tensor(IMAGES) / 255 - mean) / std).permute(0, 3, 1, 2)
        )
    expected = (
        [last[:, 1:].mean(1), last[:, 0]]
        if size
        else [last.mean((2, 3)), last.std((2, 3), correction=0)]
    )
    expected = torch.cat(expected, dim=1)
    found = Backbone(spec, None).measure(torch.tensor(IMAGES))
    assert found.shape[1] == spec.features > 1.5 * expected.shape[1]
    torch.testing.assert_close(
        found[:, -expected.shape[1] :], expected, atol=0.05 * expected.abs().max().item(), rtol=0
    )


@pytest.mark.parametrize("features", ["filters", "backbone"])
def test_each_image_passes_once_and_no_weight_is_stored_or_sent(tmp_path, passes, features):
    values = (
        write_images(tmp_path / "a") | write_backbone(tmp_path / "net") | {"features": features}
    )
    first = simulate(tmp_path / "first", values)
    assert len(passes) == 24 + 1  # one is a trial, which counts the features
    second = simulate(tmp_path / "second", values | {"seed": 1, "clients": 3})
    assert len(passes) == 24 + 1
    assert first.result()["test"]["accuracy"] == second.result()["test"]["accuracy"] == 1

    assert not [name for name in load_file(first.path / "model.safetensors") if "network" in name]
    assert str(tmp_path).encode() not in (first.path / "model.safetensors").read_bytes()
    assert first.result()["bytes_down"] < (tmp_path / "net/model.safetensors").stat().st_size


def test_the_model_is_the_same_without_the_cache(tmp_path, monkeypatch, cache):
    values = write_images(tmp_path / "a") | write_backbone(tmp_path / "net")
    monkeypatch.setenv("FEDKANECOC_CACHE_GB", "0")
    without = simulate(tmp_path / "without", values).result()
    assert not (cache / "features.sqlite").exists()
    monkeypatch.delenv("FEDKANECOC_CACHE_GB")
    assert simulate(tmp_path / "with", values).result()["model_sha256"] == without["model_sha256"]


def test_other_weights_or_sizes_share_nothing_in_the_cache(tmp_path):
    folders = [write_backbone(tmp_path / str(seed), seed=seed)["backbone"] for seed in range(2)]
    specs = [
        describe_backbone(folders[0], 32),
        describe_backbone(folders[0], 48),
        describe_backbone(folders[1], 32),
    ]
    assert len({Backbone(spec, None).of_network(IMAGES).tobytes() for spec in specs}) == 3


def test_the_cache_stays_under_its_limit(monkeypatch, cache):
    monkeypatch.setenv("FEDKANECOC_CACHE_GB", "0.0005")
    computed = []

    def compute(images):
        computed.append(len(images))
        return images.reshape(len(images), -1)

    batches = rng().integers(256, size=(40, 5, 32, 32, 3), dtype=np.uint8)
    for images in (*batches, batches[-1], batches[0]):
        assert np.array_equal(cached(compute, images, ""), images.reshape(5, -1))
    assert len(computed) == 41
    assert (cache / "features.sqlite").stat().st_size < 700_000
    assert cache.stat().st_mode & 0o077 == 0


def test_a_stored_model_finds_its_weights_by_their_hash(tmp_path, monkeypatch, cache):
    folder = simulate(
        tmp_path / "run", write_images(tmp_path / "a") | write_backbone(tmp_path / "net")
    )
    shutil.rmtree(cache)
    write_backbone(tmp_path / "other", seed=1)
    monkeypatch.setenv("FEDKANECOC_BACKBONE", str(tmp_path / "other"))
    with pytest.raises(RunError, match=r"needs the backbone net, .* Set FEDKANECOC_BACKBONE"):
        call("predict", folder.path, tmp_path / "a")
    monkeypatch.setenv("FEDKANECOC_BACKBONE", str(tmp_path / "net"))
    assert evaluated(folder.path)["auc"] == folder.result()["test"]["auc"]
    call("forget", folder.path, "--site", 0, "--out", tmp_path / "less")
    call("explain", folder.path)


def test_deployed_nodes_load_their_own_copies(tmp_path):
    values = write_backbone(tmp_path / "net") | {"image_size": 12, "features": "backbone"}
    shutil.copytree(tmp_path / "net", tmp_path / "copy")
    files = [write_images(tmp_path / name, 30)["dataset"] for name in "ab"]
    folder = serve(files, tmp_path, PAIR | {"backbone": str(tmp_path / "copy")}, **values)
    assert folder.result()["test"]["accuracy"] == 1
    assert load_model(folder.path / "model.safetensors").spec.inputs < 84 / 5  # of its rows


def test_onnx_holds_the_backbone(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = Run(
        simulate(
            tmp_path / "run", write_images(tmp_path / "a") | write_backbone(tmp_path / "net")
        ).path
    ).model
    dark = rng().integers(100, size=(2, 12, 12, 1), dtype=np.uint8)
    images = np.concatenate([dark, dark + 150])
    session = onnxruntime.InferenceSession(onnx_bytes(Predictor(model)))
    np.testing.assert_allclose(
        session.run(None, {"examples": images})[0], model.predict_proba(images), atol=0.02
    )


def test_without_a_network_the_error_says_what_to_fetch(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        RunError, match=r"Save config.json and model.safetensors from .*timm/resnet18.none"
    ):
        simulate(tmp_path, {"backbone": "resnet18.none"})
    with pytest.raises(RunError, match="neither a folder nor a pretrained timm model"):
        simulate(tmp_path, {"backbone": "resnet19"})


def test_the_preset_best_from_the_hub(tmp_path):
    try:
        weights.locate("vit_small_patch14_dinov2.lvd142m")
    except RunError:
        pytest.skip("needs the model hub")
    values = write_images(tmp_path / "a") | {"preset": "best", "backbone-size": 28}
    run = Run(simulate(tmp_path / "run", values).path)
    assert run.model.spec.backbone.features == 3 * 2 * 384
    assert run.result["test"]["accuracy"] == 1
