"""`sums-limit` against the bytes that clients really send."""

import numpy as np
import pandas as pd
import pytest

from fedkanecoc.errors import RunError
from simulations.configuration import resolve
from tests.helpers import rng, simulate, write_images, write_wine

ONESHOT = {"strategy": "oneshot", "feature-count": 0}


def write_findings(folder):
    table = pd.DataFrame(rng().normal(size=(300, 20))).add_prefix("x")
    table = table.assign(a=table.x0 > 0, b=(table.x1 > 0).where(np.arange(300) % 2 > 0))
    table.to_csv(folder / "findings.csv", index=False)
    return {"dataset": str(folder / "findings.csv"), "label-column": "a,b", "partition": "iid"}


# The limit, the share of it that should be used, and the settings.
RUNS = {
    "straight": (0.3, 0.98, {}),
    "bent": (2, 0.98, {}),
    "masked": (0.5, 0.9, {"secure-aggregation": "true"}),
    "pixels": (0.25, 0.8, {"features": "pixels"}),
    "either symmetry": (0.5, 0.98, lambda folder: write_images(folder / "images", count=30)),
    "table": (0.09, 0.95, lambda folder: write_wine(folder / "wine.csv")),
    "findings": (0.15, 0.8, write_findings),
}


@pytest.mark.parametrize("run", RUNS)
def test_a_client_sends_nearly_as_much_as_it_may(tmp_path, run):
    limit, share, values = RUNS[run]
    values = values(tmp_path) if callable(values) else values
    folder = simulate(tmp_path / "run", ONESHOT | values | {"sums-limit": limit})
    megabytes = folder.result()["bytes_up"] / folder.history()["clients"][0] / 1e6
    assert share * limit < megabytes <= limit
    assert not folder.result()["failures"]


def test_a_limit_that_the_model_fits_leaves_it_as_it_is(tmp_path):
    values = ONESHOT | write_wine(tmp_path / "wine.csv") | {"hinge-steps": 0}
    free, limited = (simulate(tmp_path / str(mb), values | {"sums-limit": mb}) for mb in (0, 1))
    assert free.result()["model_sha256"] == limited.result()["model_sha256"]


def test_a_limit_that_cannot_be_kept_is_refused_with_one_that_can(tmp_path):
    with pytest.raises(RunError, match=r"needs 0\.09 MB a client\.$"):
        simulate(tmp_path / "a", ONESHOT | write_wine(tmp_path / "w.csv") | {"sums-limit": 0.01})
    with pytest.raises(RunError, match="Without grid and feature-count"):
        simulate(tmp_path / "b", {"feature-count": 300, "sums-limit": 1})


def test_a_limit_brings_hinge_steps_unless_they_are_set():
    assert resolve({"preset": "slow-links"}).hinge_steps == 6
    assert resolve({"sums-limit": 1, "hinge-steps": 0}).hinge_steps == 0
    assert resolve({"sums-limit": "0"}).hinge_steps == 0


def test_half_a_megabyte_on_bloodmnist(tmp_path, real_file):
    data = {"dataset": "bloodmnist", "data-dir": str(real_file("bloodmnist.npz").parent)}
    result = simulate(tmp_path, ONESHOT | data | {"sums-limit": 0.5}).result()
    assert result["validation"]["balanced_accuracy"] > 0.962
