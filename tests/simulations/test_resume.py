import errno
import os
import subprocess
import time

import numpy as np
import pytest

import simulations.checkpoints
import simulations.run_folder
from fedkanecoc.errors import RunError
from fedkanecoc.federation.in_process import InProcessFederation
from simulations.api import resume
from simulations.run_folder import RunFolder
from tests.helpers import COMMAND, StopAfter, flags, rng, simulate, write_wine

SCAFFOLD = {"strategy": "scaffold", "server-momentum": 0.9, "participation": 0.5, "rounds": 6}


@pytest.fixture(autouse=True)
def save_after_every_step(monkeypatch):
    monkeypatch.setattr(simulations.checkpoints, "_WORK_PER_SAVE", 0)
    monkeypatch.setattr(simulations.run_folder, "_LOCK_SECONDS", 0)


def stopped(path, values, steps=3):
    with pytest.raises(KeyboardInterrupt):
        simulate(path, values, StopAfter(steps))
    time.sleep(0.2)  # for the clients that had begun the next round
    return RunFolder(path)


def outcome(path):
    """All of a finished run but its timings."""
    folder = RunFolder(path)
    result, history = folder.result(), folder.history()
    del result["train_seconds"], history["seconds"]
    files = sorted(file.name for file in path.iterdir())
    return result, history, folder.read_rows("predictions.csv"), files


@pytest.mark.parametrize(
    "values",
    [
        SCAFFOLD | {"bit-share": 0.5, "refine-after": 2},
        {"strategy": "fedyogi", "rounds": 6, "dropout": 0.3, "stragglers": 0.2, "refine-after": 4},
        {"preset": "paper-ecoc", "epochs": 5},
        {"mode": "centralized", "epochs": 5},
        {"mode": "centralized", "epochs": 5, "kan": "fast", "hidden": 3},
        {"mode": "local"},
        {
            "model": "cnn",
            "strategy": "moon",
            "evaluate-every": 1,
            "rounds": 5,
            "participation": 0.5,
        },
        {"stem": "mlp", "mode": "centralized", "epochs": 5},
    ],
    ids=str,
)
def test_a_resumed_run_is_the_unbroken_one(tmp_path, values):
    folder = stopped(tmp_path / "broken", values)
    first = folder.read_rows("metrics.csv")
    with (folder.path / "metrics.csv").open("a") as log:
        log.write("4,0.5")  # as a crash would leave it
    resume(folder.path, quiet=True, workers=1)
    assert folder.read_rows("metrics.csv")[:4] == first
    assert outcome(folder.path) == outcome(simulate(tmp_path / "whole", values).path)


@pytest.mark.parametrize("damaged", [["3"], ["2", "3"]])
def test_damaged_checkpoints_are_passed_over(tmp_path, damaged):
    folder = stopped(tmp_path / "broken", SCAFFOLD)
    for number in damaged:
        file = folder.state / f"{number}.checkpoint"
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    resume(folder.path, quiet=True)
    assert outcome(folder.path) == outcome(simulate(tmp_path / "whole", SCAFFOLD).path)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    values = {"rounds": 6}
    folder, fsync = stopped(tmp_path / "broken", values), os.fsync
    kept = {file: file.read_bytes() for file in folder.state.glob("*.checkpoint*")}

    def full(descriptor):
        if any(folder.state.glob("*.partial")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space left.*4\.checkpoint"):
            resume(folder.path, quiet=True)
    assert {file: file.read_bytes() for file in folder.state.glob("*.checkpoint*")} == kept
    resume(folder.path, quiet=True)
    assert outcome(folder.path) == outcome(simulate(tmp_path / "whole", values).path)


def test_changed_data_or_settings_and_a_second_writer_are_refused(tmp_path):
    folder = stopped(tmp_path / "run", write_wine(tmp_path / "wine.csv") | {"rounds": 5})
    with pytest.raises(RunError, match="rounds has changed from 5 to 6"):
        resume(folder.path, quiet=True, rounds=6)
    with folder.lock(), pytest.raises(RunError, match="Another command is writing"):
        resume(folder.path, quiet=True)
    (tmp_path / "wine.csv").rename(tmp_path / "moved.csv")
    write_wine(tmp_path / "wine.csv", float_format="%.1f")
    with pytest.raises(RunError, match="data has changed"):
        resume(folder.path, quiet=True)
    assert resume(folder.path, quiet=True, dataset=tmp_path / "moved.csv").result


@pytest.mark.parametrize("lost", [5, 13])
def test_a_resumed_private_run_asks_only_the_lost_question_again(tmp_path, monkeypatch, lost):
    answers, ask = [], InProcessFederation.total

    def lose_one(collector, *arguments):
        answers.append(ask(collector, *arguments))
        if len(answers) == lost:
            raise KeyboardInterrupt
        return answers[-1]

    monkeypatch.setattr(InProcessFederation, "total", lose_one)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, {"dp-epsilon": 3, "dp-public": False})
    assert 2.999 < resume(tmp_path, quiet=True).result["privacy"]["epsilon"] <= 3
    assert len(answers) == 13 + 1
    first, again = (answer.variance for answer in answers[lost - 1 : lost + 1])
    assert again == first if lost == 13 else again > first
    assert not (tmp_path / "partition.csv").exists()


def test_a_client_that_cannot_store_its_memory_stops_the_run(tmp_path):
    folder = stopped(tmp_path / "a", SCAFFOLD | {"participation": 1}, steps=2)
    (blocked := folder.state / "client-1/memory-5.partial").mkdir()
    with pytest.raises(RunError, match="Client 1: it cannot write"):
        resume(folder.path, quiet=True)
    time.sleep(0.2)
    blocked.rmdir()
    resume(folder.path, quiet=True)
    whole = simulate(tmp_path / "b", SCAFFOLD | {"participation": 1})
    assert outcome(folder.path) == outcome(whole.path)


def test_kill_9_at_random_moments(tmp_path):
    values = SCAFFOLD | {"dataset": "digits", "device": "cpu", "feature-count": 60, "clients": 4}
    values |= {"rounds": 200}
    command, log = (
        [COMMAND, "run", *flags(values), "--out", tmp_path / "a"],
        tmp_path / "a/metrics.csv",
    )
    for size in [None, *np.sort(rng().integers(1000, 16_000, 3))]:
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            awaited = tmp_path / "a/config.toml" if size is None else log
            while not (awaited.exists() and awaited.stat().st_size > (size or 0)):
                assert process.poll() is None
                time.sleep(0.003)
            process.kill()
        command = [COMMAND, "resume", tmp_path / "a"]
    assert not RunFolder(tmp_path / "a").finished
    resume(tmp_path / "a", quiet=True)
    assert outcome(tmp_path / "a") == outcome(simulate(tmp_path / "b", values).path)
