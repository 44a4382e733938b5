import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from fedkanecoc.catalogue import catalogue, fetch
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from tests.helpers import write_medmnist

CONTENT = b"the bytes of a data set" * 1000


def load(values):
    return load_dataset(Settings.parse(values))


@pytest.fixture
def publish(monkeypatch):
    """Points BloodMNIST's address at a loopback server that gives this reply."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(catalogue()["bloodmnist"], "MD5", hashlib.md5(CONTENT).hexdigest())

    def serve(status, body, length):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(status)
                self.send_header("Content-Length", str(length))
                self.end_headers()
                self.wfile.write(body)

        server = HTTPServer(("127.0.0.1", 0), Handler)
        monkeypatch.setitem(
            catalogue()["bloodmnist"], "url", f"http://127.0.0.1:{server.server_port}/"
        )
        threading.Thread(
            target=lambda: (server.handle_request(), server.server_close()), daemon=True
        ).start()

    return serve


def test_an_absent_file_is_downloaded(publish, tmp_path):
    publish(200, CONTENT, len(CONTENT))
    path = fetch("bloodmnist", 28, tmp_path / "new")
    assert path.read_bytes() == CONTENT
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "reply",
    [(503, b"busy", 4), (200, CONTENT[:100], len(CONTENT)), (200, b"<html>", 6)],
    ids=["503", "cut", "page"],
)
def test_a_failed_download_keeps_nothing_and_says_where_to_put_the_file(publish, tmp_path, reply):
    publish(*reply)
    with pytest.raises(RunError, match=f"save it as {tmp_path}/bloodmnist.npz"):
        fetch("bloodmnist", 28, tmp_path)
    assert not list(tmp_path.iterdir())


def test_without_a_network_nothing_stands_in_for_the_data(publish, monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setitem(
            catalogue()["bloodmnist"], "url", f"http://127.0.0.1:{closed.getsockname()[1]}/"
        )
        with pytest.raises(RunError, match=r"no connection.*save it as"):
            load({"data-dir": str(tmp_path)})


def test_a_file_that_is_there_is_used_and_its_hash_recorded(tmp_path):
    values = write_medmnist(tmp_path)
    before = (tmp_path / "bloodmnist.npz").read_bytes()
    dataset = load(values)
    assert dataset.sha256 == hashlib.sha256(before).hexdigest()
    assert (tmp_path / "bloodmnist.npz").read_bytes() == before
    assert dataset.train.examples.shape == (48, 4, 4, 3)
    assert dataset.schema.class_names[0] == "basophil"


@pytest.mark.parametrize("keep", [0, 10, 3000])
def test_a_damaged_file_is_named_and_left_alone(tmp_path, keep):
    values, path = write_medmnist(tmp_path), tmp_path / "bloodmnist.npz"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(RunError, match=r"Cannot use .*bloodmnist.npz"):
        load(values)
    assert path.stat().st_size == keep


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        (
            {"train_images": np.full((48, 4, 4, 3), np.nan)},
            "train_images holds a value that is not",
        ),
        ({"val_images": np.zeros((48, 5, 5, 3))}, "val_images has the shape"),
        ({"test_labels": np.zeros(47)}, "47 labels for 48 images"),
        ({"test_labels": np.full(48, 8)}, "the label '8' is none of the classes"),
    ],
)
def test_wrong_contents_are_named(tmp_path, replaced, message):
    with pytest.raises(RunError, match=message):
        load(write_medmnist(tmp_path, **replaced))


@pytest.mark.parametrize("reach", [1, 2.2, 50, None], ids=str)
def test_inputs_of_any_range_land_on_the_grid(tmp_path, reach):
    clean = load(write_medmnist(tmp_path)).train.examples
    (other := tmp_path / "floats").mkdir()
    values = write_medmnist(other, change=lambda x: (x / 127.5 - 1) * reach if reach else x * 1.0)
    np.testing.assert_allclose(load(values).train.examples.astype(int), clean, atol=1)


def test_digits_has_three_splits_with_every_class():
    dataset = load({"dataset": "digits"})
    splits = (dataset.train, dataset.val, dataset.test)
    assert sum(len(split.labels) for split in splits) == 1797
    assert all(len(set(split.labels)) == 10 for split in splits)
    assert not dataset.schema.can_turn


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [("bloodmnist", (11959, 28, 28, 3), 8), ("breastmnist", (546, 28, 28, 1), 2)],
)
def test_real_files(real_file, name, shape, classes):
    dataset = load({"dataset": name, "data-dir": str(real_file(f"{name}.npz").parent)})
    assert dataset.train.examples.shape == shape
    assert len(dataset.schema.class_names) == classes
