import json
import os
import signal
import subprocess

import pytest

from fedkanecoc.settings import setting_names
from tests.helpers import COMMAND, command


def test_help_lists_every_setting(tmp_path):
    text = command("run", "--help", cwd=tmp_path, env={"COLUMNS": "200"}).stdout
    assert not [name for name in setting_names() if f"--{name} " not in text]


def test_a_run_in_a_folder_with_modules_of_the_same_names(tmp_path):
    (tmp_path / "clients.py").write_text("raise SystemExit('the wrong clients')")
    (tmp_path / "mine.toml").write_text("preset = 'paper-fedavg'\ndataset = 'digits'\nrounds = 9")
    done = command("run", "mine.toml", "--rounds", 2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [folder] = (tmp_path / "runs").iterdir()
    score = json.loads((folder / "result.json").read_text())["test"]["balanced_accuracy"]
    assert "round 2/2, balanced validation accuracy" in done.stderr
    assert f"{score:.4f}" in done.stdout
    assert f"Results: {folder}" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--roundz", 3], "roundz: no such setting. Did you mean rounds?"),
        (["--alpha", -1], "alpha = '-1'"),
        (["paper"], "choose from best, centralized-best, paper-ecoc"),
        (["absent.toml"], "Cannot read absent.toml"),
        (["--engine", "flower", "--client-cpus", 999], "client-cpus: 999 is more than"),
        (["--engine", "flower", "--client-gpus", 0.5], "torch sees no GPU"),
        (["--device", "cuda"], "torch sees no GPU"),
        (["--ray-address", "127.0.0.1:1"], "needs engine = flower"),
        (["--ray-address", "auto"], "should be HOST:PORT"),
    ],
)
def test_bad_input_is_refused_without_a_traceback(tmp_path, arguments, message):
    without_gpus = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = command("run", "--dataset", "digits", *arguments, cwd=tmp_path, env=without_gpus)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_existing_folder_is_never_overwritten(tmp_path):
    (tmp_path / "result.json").write_text("precious")
    done = command("run", "--dataset", "digits", "--out", ".", cwd=tmp_path)
    assert done.returncode == 1
    assert "never overwritten" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_ctrl_c_ends_the_run_without_a_result(tmp_path):
    arguments = [COMMAND, "run", "--dataset", "digits", "--rounds", "400", "--out", tmp_path]
    arguments += ["--start", "random"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        assert "round 20/400" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(f"fedkanecoc resume {tmp_path}\nInterrupted.\n")
    assert process.returncode == 130
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize(
    "arguments", [["--help"], ["run", "--rounds", 0], ["sweep", "fig2", "--order", 0]]
)
def test_help_and_refusals_come_without_importing_torch(tmp_path, arguments):
    done = command(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split()[-1] for line in done.stderr.splitlines() if line}
    assert "typer" in imported
    assert "torch" not in imported
