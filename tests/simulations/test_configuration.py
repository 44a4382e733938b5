import pytest

from fedkanecoc.errors import RunError
from fedkanecoc.settings import describe, setting_names
from simulations.configuration import preset_values, read_source, resolve, unused_notes

PAPER = {
    **{"codebook": "random", "bits": 0, "decoding": "hamming", "kan": "bspline", "hidden": "5"},
    **{"grid": 5, "order": 3, "centred": False, "optimizer": "adam", "learning-rate": 1e-3},
    **{"batch-size": 64, "schedule": "constant", "augment": False, "logit-adjustment": 0},
    **{"model": "kan", "stem": ""},
    **{"features": "pixels", "start": "random", "balance-classes": False, "epochs": 100},
}


@pytest.mark.parametrize(
    ("preset", "own"),
    [
        ("paper-ecoc", {"mode": "centralized", "head": "ecoc", "scale": True}),
        ("paper-vanilla", {"mode": "centralized", "head": "softmax", "scale": True}),
        (
            "paper-fedavg",
            {"mode": "federated", "head": "ecoc", "scale": False, "rounds": 30, "local-epochs": 1}
            | {"strategy": "fedavg", "weighting": "examples", "server-momentum": "auto"}
            | {"local-steps": 0, "evaluate-every": 1}
            | {"aggregator": "mean", "bit-share": 1, "upload": "float32", "refine-after": ""},
        ),
    ],
)
def test_the_paper_presets_pin_every_setting_of_the_method(preset, own):
    settings = resolve({"preset": preset})
    assert (PAPER | own).items() <= preset_values(preset).items()
    method = {
        name
        for name in setting_names()
        if describe(name)["group"] in ("Model", "Training", "Server")
    }
    assert not [name for name in method - {*PAPER, *own} if not settings.why_unused(name)]


def test_explicit_values_beat_the_preset_even_when_they_are_the_defaults():
    settings = resolve({"preset": "paper-ecoc", "decoding": "soft", "mode": "federated"})
    assert (settings.decoding, settings.codebook, settings.scale) == ("soft", "random", False)


def test_a_setting_without_effect_is_pointed_out():
    explicit = {"mode": "centralized", "rounds": 7}
    assert unused_notes(resolve(explicit), explicit) == [
        "rounds has no effect, because mode is centralized."
    ]


def test_choices_in_any_letter_case():
    shouted = {"preset": "paper-ecoc", "mode": "Federated", "head": "ECOC", "dataset": "BloodMNIST"}
    assert resolve(shouted) == resolve({name: text.lower() for name, text in shouted.items()})


def test_a_file_as_windows_saves_it(tmp_path):
    (path := tmp_path / "RUN.TOML").write_bytes(b"\xef\xbb\xbf# mine\r\n\r\nrounds = 3\r\n")
    assert read_source(str(path)) == {"rounds": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"rounds = ", "Invalid value"), (b"\xff\xfe", "UTF-8"), (b"", "holds no settings")],
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    (path := tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(RunError, match=rf"run\.toml.*{message}"):
        read_source(str(path))
