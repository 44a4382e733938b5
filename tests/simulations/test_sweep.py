import csv
import json
import statistics
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest
from scipy.stats import ttest_rel

from tests.helpers import COMMAND, command, simulate

SWEEP = """
dataset = "digits"
device = "cpu"
mode = "centralized"
epochs = 4
feature-count = 60

[vary]
grid = [3, 5]
seed = [0, 1, 2]

[variants."=1+1 <b>|$_"]
head = "softmax"

[variants.code]
"""
SUMMARIES = (
    "summary.csv",
    "summary.md",
    "summary.tex",
    "figure.png",
    "figure.pdf",
    "convergence.pdf",
)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def finished(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("cells/*/result.json")}


def score_of(out, cell, metric="balanced_accuracy"):
    return json.loads((out / "cells" / cell / "result.json").read_text())["test"][metric]


@contextmanager
def started_sweep(folder, until):
    with subprocess.Popen(
        [COMMAND, "sweep", "my.toml", "--out", "out"], cwd=folder, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not until():
                assert process.poll() is None
                time.sleep(0.01)
            yield psutil.Process(process.pid)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "my.toml").write_text(SWEEP)
    (folder / "clients.py").write_text("raise SystemExit('the wrong clients')")
    done = command("sweep", "my.toml", cwd=folder)
    assert done.returncode == 0, done.stderr
    [out] = (folder / "runs").iterdir()
    return out


def test_the_summary_is_the_mean_and_sample_sd_of_the_run_folders(unbroken):
    rows = [row for row in rows_of(unbroken / "summary.csv") if row["variant"] == "code"]
    assert len(rows) == 2 * 5
    for row in rows:
        scores = [
            score_of(unbroken, f"grid-{row['grid']}_code_seed-{seed}", row["metric"])
            for seed in range(3)
        ]
        mean, sd = statistics.mean(scores), statistics.stdev(scores)
        assert [float(row[key]) for key in ("mean", "sd", "n")] == pytest.approx([mean, sd, 3])
        assert f"{mean:.4f} ± {sd:.4f}" in (unbroken / "summary.md").read_text()
        assert rf"{mean:.4f} $\pm$ {sd:.4f}" in (unbroken / "summary.tex").read_text()


def test_the_pivot_has_the_best_of_each_column_in_bold(unbroken):
    markdown, latex = ((unbroken / f"pivot.{kind}").read_text() for kind in ("md", "tex"))
    for grid in (3, 5):
        means = [
            statistics.mean(score_of(unbroken, f"grid-{grid}_{name}_seed-{s}") for s in range(3))
            for name in ("-1+1-b-_", "code")
        ]
        assert f"**{max(means):.4f} ± " in markdown
        assert rf"\textbf{{{max(means):.4f} " in latex
        assert f"| {min(means):.4f} ± " in markdown or min(means) == max(means)
    assert "60 filter features, closed-form start, classes balanced, sgd at" in markdown


def test_the_paired_differences_are_scipys(unbroken):
    rows = rows_of(unbroken / "differences.csv")
    assert [(row["axis"], row["grid"]) for row in rows] == [
        *[("grid", "5")] * 2,
        *[("variant", "3"), ("variant", "5")],
    ]
    fine, coarse = (
        [score_of(unbroken, f"grid-{grid}_code_seed-{seed}") for seed in range(3)]
        for grid in (5, 3)
    )
    interval = ttest_rel(fine, coarse).confidence_interval()
    assert [float(rows[1]["low"]), float(rows[1]["high"])] == pytest.approx(list(interval))


def test_a_cell_is_the_run_that_its_settings_give(unbroken, tmp_path):
    alone = simulate(tmp_path, {"mode": "centralized", "epochs": 4, "grid": 3, "seed": 1})
    assert (unbroken / "cells/grid-3_code_seed-1/model.safetensors").read_bytes() == (
        alone.path / "model.safetensors"
    ).read_bytes()


def test_a_name_stays_text_in_every_table(unbroken):
    for name in ("summary.csv", "cells.csv"):
        assert rows_of(unbroken / name)[0]["variant"] == "'=1+1 <b>|$_"
    assert r"| =1+1 \<b\>\|\$\_ |" in (unbroken / "summary.md").read_text()
    assert (
        r"& =1+1 \textless{}b\textgreater{}\textbar{}\$\_ &"
        in (unbroken / "summary.tex").read_text()
    )


def test_a_killed_sweep_repeats_no_finished_cell_and_gives_the_same_summary(unbroken, tmp_path):
    (tmp_path / "my.toml").write_text(SWEEP)
    out = tmp_path / "out"
    with started_sweep(tmp_path, until=lambda: len(finished(out)) >= 5) as process:
        family = process.children(recursive=True)
    _, alive = psutil.wait_procs(family, timeout=10)
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    before = finished(out)
    assert len(before) < 12

    done = command("sweep", "my.toml", "--out", "out", cwd=tmp_path)
    assert f"{12 - len(before)} of 12 cells to run" in done.stderr
    assert before.items() <= finished(out).items()
    for name in SUMMARIES:
        assert (out / name).read_bytes() == (unbroken / name).read_bytes(), name


def test_cells_of_other_settings_are_neither_reused_nor_overwritten(unbroken):
    before = finished(unbroken)
    done = command("sweep", "my.toml", "--epochs", 5, "--out", unbroken, cwd=unbroken.parents[1])
    assert done.returncode == 1
    assert "was run with epochs = 4, not 5" in done.stderr
    assert finished(unbroken) == before


def test_a_folder_of_something_else_is_refused(tmp_path):
    (tmp_path / "my.toml").write_text(SWEEP)
    done = command("sweep", "my.toml", "--out", ".", cwd=tmp_path)
    assert "holds something other than a sweep" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["my.toml"]


def test_failed_cells_lose_no_other_and_a_second_command_is_kept_out(tmp_path):
    (tmp_path / "my.toml").write_text(
        """
        dataset = "digits"
        device = "cpu"
        mode = "centralized"
        workers = 1
        epochs = 1
        feature-count = 60
        variants.killed = { epochs = 99999 }
        variants.diverges = { hidden = 5, optimizer = "sgd", learning-rate = 1e30 }
        variants.fine = {}
        """
    )
    with started_sweep(
        tmp_path, until=(tmp_path / "out/cells/killed_seed-0/metrics.csv").exists
    ) as process:
        assert (
            "another command is writing"
            in command("sweep", "my.toml", "--out", "out", cwd=tmp_path).stderr
        )
        [cell] = [grandchild for child in process.children() for grandchild in child.children()]
        cell.kill()
        assert process.wait(60) == 1
    assert {row["variant"] for row in rows_of(tmp_path / "out/summary.csv")} == {"fine"}


def test_compare_gives_the_gap_to_the_centralized_run_of_each_seed(tmp_path):
    done = command(
        "compare",
        "--dataset",
        "digits",
        "--features",
        "pixels",
        "--rounds",
        2,
        "--clients",
        3,
        "--seeds",
        2,
        "--out",
        ".",
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    rows = [
        row for row in rows_of(tmp_path / "summary.csv") if row["metric"] == "balanced_accuracy"
    ]
    assert len(rows) == 6
    assert (tmp_path / "bytes.pdf").read_bytes().startswith(b"%PDF")
    for cell in rows_of(tmp_path / "cells.csv"):
        assert (int(cell["bytes_up"]) > 0) == (cell["mode"] == "federated")
        assert float(cell["learning-rate"]) > 0
    for row in rows:
        cell = f"head-{row['head']}_mode-{{}}_seed-{{}}".format
        gaps = [
            score_of(tmp_path, cell(row["mode"], s)) - score_of(tmp_path, cell("centralized", s))
            for s in (0, 1)
        ]
        expected = [statistics.mean(gaps), statistics.stdev(gaps)]
        assert [float(row["gap_mean"]), float(row["gap_sd"])] == pytest.approx(expected)
    for seed in (0, 1):
        sharded = [
            p
            for p in tmp_path.glob(f"cells/*seed-{seed}/partition.csv")
            if "centralized" not in p.parent.name
        ]
        assert (len(sharded), len({path.read_text() for path in sharded})) == (4, 1)
