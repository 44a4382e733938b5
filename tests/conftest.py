import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from simulations.engines.offline import OFFLINE

os.environ.update(OFFLINE)  # before any test imports Flower
# A background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["FEDKANECOC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def real_file():
    """The path of a file in FEDKANECOC_DATA_DIR. Skips the test if it is not there."""

    def find(name):
        folder = os.environ.get("FEDKANECOC_DATA_DIR")
        if not folder or not Path(folder, name).exists():
            pytest.skip(f"needs {name} in FEDKANECOC_DATA_DIR")
        return Path(folder, name)

    return find
