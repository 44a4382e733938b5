import subprocess
import sys
import tomllib

import pytest

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings, describe, setting_names
from simulations.configuration import resolve
from tests.helpers import ROOT


def test_flower_knows_the_same_settings_and_defaults():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    own = resolve({"strategy": "moon"}).own | resolve({"strategy": "fedlc"}).own
    own = {name.replace("_", "-"): value for name, value in own.items()}
    assert config == {"out": "", "resume": ""} | own | {
        name: describe(name)["default"] for name in setting_names()
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"roundz": 3}, "roundz: no such setting. Did you mean rounds?"),
        ({"learning_rate": 1}, "Did you mean learning-rate?"),
        ({"rounds": 0}, "rounds = 0"),
        ({"rounds": 2.5}, "rounds = 2.5"),
        ({"rounds": True}, "rounds = True"),
        ({"alpha": "nan"}, "alpha = 'nan'"),
        ({"participation": 1.5}, "participation = 1.5"),
        ({"hidden": "5,x"}, "hidden = '5,x'"),
        ({"head": "linear"}, "'ecoc' or 'softmax'"),
        ({"dataset": "organmnist3d", "image-size": 128}, "should be 28 or 64"),
        ({"dataset": "mnist"}, "no such file or folder, nor digits"),
        ({"kan": "fast", "grid": 1}, "needs at least 2 centres"),
        ({"kan": "faster", "hidden": "5,1"}, "erases a width of 1"),
        ({"strategy": "fedsgd"}, "choose from fedavg, .* or FILE.py:FUNCTION"),
        ({"strategy": "oneshot", "hidden": 5}, "oneshot needs a single layer"),
        ({"server-momentum": 1}, "should be auto, or at least 0"),
        ({"learning-rate": "nan"}, "should be auto, or greater than 0"),
        ({"refine-after": "5,5"}, "different rounds before round 60"),
        ({"refine-after": 60}, "different rounds before round 60"),
        ({"scale": True}, "scale: not possible in federated mode"),
        ({"clients": 0, "order": 0}, "clients = 0.*\norder = 0"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(values, message):
    with pytest.raises(RunError, match=message):
        Settings.parse(values)


@pytest.mark.parametrize(
    ("hidden", "widths"), [(5, (5,)), ("5, 4", (5, 4)), ([5, 4], (5, 4)), ("", ())]
)
def test_hidden_widths_in_any_spelling(hidden, widths):
    assert Settings.parse({"hidden": hidden}).hidden_widths == widths


def test_the_data_folder_comes_from_the_setting_then_the_environment_then_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.setenv("FEDKANECOC_DATA_DIR", "/data")
    assert Settings.parse({"data-dir": "~/sets"}).data_dir == "/home/someone/sets"
    assert Settings.parse({}).data_dir == "/data"
    monkeypatch.delenv("FEDKANECOC_DATA_DIR")
    assert Settings.parse({}).data_dir == "/home/someone/.medmnist"


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("fedkanecoc.training.groups", {"pydantic", "sklearn", "numba", "safetensors"}),
        ("simulations.cli", {"torch", "flwr", "sklearn", "medmnist"}),
    ],
)
def test_heavy_packages_are_imported_only_where_they_are_used(modules, absent):
    code = f"import sys, {modules}; print(*sys.modules)"
    assert not absent & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
