import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.labelled_tables import read_labelled_table
from fedkanecoc.data.names import distinct, numbered
from fedkanecoc.data.splits import Split, complete
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from tests.helpers import write_wine

CLEAN = "a,b,label\n1.5,-2,x\n3.25,4e2,y\n"


def read(tmp_path, text):
    (path := tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labelled_table(path, Settings.parse({}), "label").splits["train"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Ward 3, 2026, all, rows\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        'A, B, LABEL,\n"1.5", -2, x,\n 3.25 ,400,y,\n',
        ",Patient ID,a,b,label\n0,7,1.5,-2,x\n1,8,3.25,400,y\n",
        "a,b,label\n1.5,-2,x\na,b,label\n3.25,400,y",
    ],
    ids=repr,
)
def test_a_table_as_people_save_it(tmp_path, text):
    table = read(tmp_path, text)
    assert table.examples.tolist() == [[1.5, -2], [3.25, 400]]
    assert table.labels.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4e2", "high"), "line 3, column 'b': 'high' is not a number"),
        ("Title\n\n" + CLEAN.replace("-2", ""), "line 4, column 'b': '' is not"),
        (CLEAN.replace("-2", "inf"), "line 2, column 'b'"),
        (CLEAN.replace("y", "NA"), "line 3, column 'label': the value is missing"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 4 cells"),
        ("a;label\n1,234;x\n5;y", "line 2, column 'a': '1,234' may have a decimal comma"),
        ("a;label\n1,5;x\n1.234;y", "may have a decimal comma"),
        ("a;label\n987;x\n1.234;y", "line 3, column 'a': '1.234' may have a decimal point"),
        ("a,label\n" + "1,0\n2,1\n3,NA\n" * 9, "line 4, column 'label': the value is missing"),
        (CLEAN.replace("label", "kind"), "no column 'label'. Line 1 has a, b, kind"),
        (CLEAN.replace("b,", "A,", 1), "two columns named 'a'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,label\n", "no rows"),
        ("", "empty"),
    ],
)
def test_what_is_wrong_with_a_table_is_named(tmp_path, text, message):
    with pytest.raises(RunError, match=message):
        read(tmp_path, text)


def test_a_table_becomes_splits_with_sites(tmp_path):
    dataset = load_dataset(Settings.parse(write_wine(tmp_path / "wine.csv", index=True)))
    splits = dataset.train, dataset.val, dataset.test
    assert dataset.schema.class_names == ("barbera", "barolo", "grignolino")
    assert dataset.site_names == ("east", "north", "south")
    rows = {
        (*row, (label - 1) % 3)
        for s in splits
        for row, label in zip(s.examples, s.labels, strict=True)
    }
    assert rows == {(*row, label) for row, label in zip(*load_wine(return_X_y=True), strict=True)}


def test_a_split_column_is_followed_and_a_changed_file_is_read_again(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,label,Split\n1,x,Train\n2,x,validation\n3,x,test\n")
    settings = Settings.parse({"dataset": str(path)})
    assert load_dataset(settings).val.examples.tolist() == [[2]]
    path.write_text(path.read_text().replace("2", "22"))
    assert load_dataset(settings).val.examples.tolist() == [[22]]


def test_three_decimals_are_no_doubt_where_nothing_speaks_for_thousands(tmp_path):
    assert read(tmp_path, "a,label\n1.234,x\n2,y").examples.tolist() == [[1.234], [2]]
    assert read(tmp_path, "a,b,label\n1.234,0.5,x\n987,1,y").examples[0, 0] == 1.234


def test_a_class_or_a_site_may_have_any_name(tmp_path):
    values = write_wine(tmp_path / "wine.csv", ("NA", "null", "None"))
    (tmp_path / "wine.csv").write_text((tmp_path / "wine.csv").read_text().replace("north", "NA"))
    dataset = load_dataset(Settings.parse(values))
    assert dataset.schema.class_names == ("NA", "None", "null")
    assert dataset.site_names == ("east", "NA", "south")


def test_names_in_any_spelling():
    texts = np.array(["10", "2.0", "2", "Bénin", " be\u0301nin."])
    assert distinct(texts) == ("2", "10", "Bénin")
    assert numbered(texts, distinct(texts)).tolist() == [1, 0, 0, 2, 2]
    known = ["cat", "immature granulocytes(myelocytes)"]
    assert numbered(np.array(["immature-granulocyte", "0"]), known, True).tolist() == [1, 0]
    with pytest.raises(RunError, match="'cattle' is none"):
        numbered(np.array(["cattle"]), known)


@given(st.lists(st.integers(1, 60), max_size=5), st.integers(0, 9))
def test_drawn_splits_use_each_row_once_and_are_stratified(counts, seed):
    labels = np.repeat(range(len(counts) + 1), [*counts, 30])
    rows = {"train": Split(np.arange(len(labels)), labels)}
    splits = complete(rows, seed)
    assert sorted(np.concatenate([s.examples for s in splits.values()])) == [*range(len(labels))]
    for name, share in {"train": 0.7, "val": 0.1, "test": 0.2}.items():
        held = np.bincount(splits[name].labels)
        assert np.abs(held - share * np.bincount(labels)).max() < 1.2
    assert set(splits["train"].labels) == set(labels)
    assert np.array_equal(complete(rows, seed)["test"].examples, splits["test"].examples)
    assert not np.array_equal(complete(rows, seed + 1)["test"].examples, splits["test"].examples)
