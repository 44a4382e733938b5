"""Tables with categories, gaps and dates, from the file to a prediction."""

import io

import numpy as np
import pandas as pd
import pytest

from fedkanecoc.errors import RunError
from fedkanecoc.estimator import ECOCKANClassifier
from fedkanecoc.models.export import Predictor, onnx_bytes
from simulations import api
from tests.helpers import call, evaluated, simulate
from tests.simulations.test_deployment import PAIR, serve
from tests.tables import clinic_table


def saved(table, path):
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    here = tmp_path_factory.mktemp("clinic")
    return api.Run(
        simulate(here / "run", {"dataset": str(saved(clinic_table(), here / "t.csv"))}).path
    )


def test_a_category_and_a_gap_are_learned_from(run):
    assert run.result["test"]["balanced_accuracy"] > 0.97
    assert evaluated(run.path)["accuracy"] == run.result["test"]["accuracy"]


def test_a_file_and_a_data_frame_get_one_answer_also_with_a_new_category(run, tmp_path):
    new = clinic_table(30, seed=1).iloc[:, ::-1]
    new.loc[:4, "ward"], new.loc[5:9, "age"] = "west", np.nan
    said = pd.read_csv(io.StringIO(call("predict", run.path, saved(new, tmp_path / "new.csv"))))
    np.testing.assert_allclose(said["confidence"], run.model.predict_proba(new).max(1), atol=1e-6)
    assert said["predicted"][5:].equals(new["label"][5:])
    with pytest.raises(RunError, match="no column 'marker'"):
        call("predict", run.path, saved(new.drop(columns="marker"), tmp_path / "few.csv"))


def test_data_frames_train_what_their_file_trains(run, tmp_path):
    table = clinic_table().drop(columns=["story", "unused"])
    values = run.path / "config.toml"
    data = table.drop(columns="label"), table["label"]
    again = api.simulate(values, dataset=data, out=tmp_path, quiet=True)
    assert again.result["test"] == run.result["test"]


def test_onnx_takes_category_numbers_and_nan(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    rows = np.array([[50, 1, 5.0, 1, 0], [50, 0, np.nan, np.nan, 0], [np.nan, -1, 4.0, 0, np.nan]])
    session = onnxruntime.InferenceSession(onnx_bytes(Predictor(run.model)))
    expected = run.model.beliefs(run.model.read(rows[:, None]))
    np.testing.assert_allclose(session.run(None, {"examples": rows})[0], expected, atol=1e-4)


def test_explain_names_categories_and_gaps(run):
    call("explain", run.path)
    page = (run.path / "explain.html").read_text().partition("What each column does")[2]
    assert page.index("Ärztehaus") < page.index("born, as a year")
    assert "(missing)" in page


@pytest.mark.parametrize("private", [False, True])
def test_which_rows_the_categories_come_from(tmp_path, private):
    table = clinic_table().assign(split=np.repeat(["train", "val", "test"], [200, 100, 100]))
    for first, name in {0: "of train", 200: "of val", 300: "of test"}.items():
        table.loc[first : first + 5, "ward"] = name
    table.loc[10:11, "ward"] = "rare"
    values = {"dataset": str(saved(table, tmp_path / "t.csv")), "dp-epsilon": 8 * private}
    [_, ward, *_] = api.Run(simulate(tmp_path / "run", values).path).model.spec.types
    assert set(ward.categories) - {"Ärztehaus", "east", "Süd"} == {
        "of val" if private else "of train"
    }


@pytest.mark.parametrize("server_has_data", [False, True])
def test_deployed_nodes_with_other_columns_and_categories(tmp_path, server_has_data):
    north, south = clinic_table(seed=1), clinic_table(seed=2).drop(columns="age").iloc[:, ::-1]
    south["ward"] = south["ward"].replace("Süd", "annex")
    north.loc[0, "ward"] = "a single patient's"
    files = [saved(north, tmp_path / "n.csv"), saved(south, tmp_path / "s.csv")]
    config = (
        {"dataset": str(saved(clinic_table(), tmp_path / "own.csv"))} if server_has_data else {}
    )
    nodes = [PAIR | {"name": name, "single-replies": "scores"} for name in ("north", "south")]
    run = api.Run(serve(files, tmp_path, nodes, personalize="true", **config).path)

    assert run.model.spec.types[1].categories == ("annex", "east", "Süd", "Ärztehaus")
    assert run.result["test"]["accuracy"] > 0.95
    assert min(s["accuracy"] for s in run.result["test_by_site_personal"].values()) > 0.95
    assert list(run.result["test_by_site_personal"]) == ["north", "south"]
    assert not list(run.path.glob("personal*"))
    assert len(list(tmp_path.glob("node-*/*/personal.safetensors"))) == 2


def test_the_estimator_learns_from_nan():
    table = clinic_table()
    X, y = table[["age", "marker"]], table["marker"].isna()
    assert ECOCKANClassifier().fit(X[:300], y[:300]).score(X[300:], y[300:]) == 1
