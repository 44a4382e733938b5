import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.names import distinct, numbered
from fedkanecoc.data.splits import Split, complete
from fedkanecoc.data.tables.labelled import read_labelled_table
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from tests.helpers import rng, write_wine
from tests.tables import blobs, clinic_table, write_table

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
        CLEAN.encode("utf-16"),
        ("Größe in µm\n" + CLEAN).encode("cp1252"),
        "a,b,label\n1.5%,\N{MINUS SIGN}2 mm,x\n3.25 %,400 mm,y\n",
        "a,b,label\n<3.0,-2,x\n3.25,>400,y\n",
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
        (CLEAN.replace("3.25", "high"), "line 3, column 'a': 'high' is not a number"),
        ("Title\n\n" + CLEAN.replace("1.5", "inf"), "line 4, column 'a': 'inf' is not"),
        ("a,label\n7.5 kg,x\n8 kg,x\n17 lb,y", "line 4, column 'a': '17 lb' is not a number"),
        ("a,label\n01/02/2024,x\n03/04/2024,y", "line 2, .* the day or the month first"),
        ("a,label\n2024-02-01,x\n2024-02-30,y", "line 3, .* is not a date"),
        (CLEAN.replace("y", "NA"), "line 3, column 'label': the value is missing"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 4 cells"),
        ("a;label\n1,234;x\n5;y", "line 2, column 'a': '1,234' may have a decimal comma"),
        ("a;label\n1,5;x\n1.234;y", "may have a decimal point"),
        ("a;label\n987;x\n1.234;y", "line 3, column 'a': '1.234' may have a decimal point"),
        ("a,label\n" + "1,0\n2,1\n3,NA\n" * 9, "line 4, column 'label': the value is missing"),
        (CLEAN.replace("label", "kind"), "no column 'label'. Line 1 has a, b, kind"),
        (CLEAN.replace("b,", "A,", 1), "two columns named 'a'"),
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


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "", "NA", "n/a", "?", "-", "unknown", "#DIV/0!"], [1.5, *[np.nan] * 7]),
        (["Yes", "no", "TRUE", "false", "N", "1", ""], [1, 0, 1, 0, 0, 1, np.nan]),
        (["1,234.5", "2,000", "1,000,000", "7"], [1234.5, 2000, 1e6, 7]),
        (["1.234,5", "2.000", "0,5"], [1234.5, 2000, 0.5]),
        (["1 234", "12'500", "$5"], [1234, 12500, 5]),
        (["12.1g/dL", "9 g/dL"], [12.1, 9]),
        (["7.1 10^9/L", "4 10^9/L"], [7.1, 4]),
        (["<0.5", "≤2", "> 90"], [0.25, 2, 90]),
        (["1970-01-03", "2 Feb 1970", "Jan 5, 1970", "03.01.1970 12:00"], [2, 32, 4, 2.5]),
        (["01/02/1970", "13/01/1970"], [31, 12]),
        (["01/02/70", "01/13/70 6:00 PM"], [1, 12.75]),
    ],
    ids=repr,
)
def test_cells_as_clinics_write_them(tmp_path, cells, expected):
    text = "a;label\n" + "".join(f"{cell};x\n" for cell in cells)
    np.testing.assert_array_equal(read(tmp_path, text).examples[:, 0], expected)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5), st.sampled_from([".,", ",."]))
def test_numbers_with_thousands_separators(tmp_path_factory, numbers, marks):
    cells = [f"{number:,.2f}".translate(str.maketrans(".,", marks)) for number in numbers]
    text = "a;label\n" + "".join(f"{cell};x\n" for cell in cells)
    found = read(tmp_path_factory.mktemp("numbers"), text).examples[:, 0]
    assert found.tolist() == [round(number, 2) for number in numbers]


def test_all_faults_are_listed_at_once(tmp_path):
    rows = ["1.5,2.5,x"] * 9 + ["1.5,2.5,", "high,2.5,x", "1.5,low,x", "1,2,x,9", "?!,2.5,x"]
    with pytest.raises(RunError) as refusal:
        read(tmp_path, "\n".join(["a,b,label", *rows]))
    head, *faults = str(refusal.value).splitlines()
    assert head == "it has 4 faults:"
    assert [fault.split()[2].rstrip(",") for fault in faults] == ["14", "11", "12", "13"]
    assert faults[2].endswith("likewise line 15")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_clinics_table_in_each_encoding(tmp_path, encoding):
    clinic_table().to_csv(tmp_path / "t.csv", index=False, encoding=encoding)
    dataset = load_dataset(Settings.parse({"dataset": str(tmp_path / "t.csv")}))
    types = dict(zip(dataset.schema.columns, dataset.schema.types, strict=True))
    assert types["ward"].categories == ("east", "Süd", "Ärztehaus")
    assert [types[name].kind for name in ("age", "smoker", "born")] == ["number", "number", "date"]
    assert dataset.left_out == {"story": "it is free text", "unused": "it is empty"}


def test_a_workbook_gives_what_its_csv_gives(tmp_path):
    table = clinic_table().assign(born=lambda t: pd.to_datetime(t["born"]))
    table["dose"] = np.where(np.arange(len(table)) % 2, 987, 1.234)
    table.to_csv(tmp_path / "t.csv", index=False)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["label", "the outcome"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Rows", index=False, startrow=2)
    ours, theirs = (
        load_dataset(Settings.parse({"dataset": str(tmp_path / name)}))
        for name in ("t.xlsx", "t.csv")
    )
    assert ours.schema == theirs.schema
    np.testing.assert_allclose(ours.train.examples, theirs.train.examples, rtol=1e-14)

    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        table.to_excel(book, sheet_name="Cleaned", index=False)
    with pytest.raises(RunError, match="sheets Cleaned, Rows could each be the table"):
        load_dataset(Settings.parse({"dataset": str(tmp_path / "t.xlsx")}))


def test_a_folder_has_a_file_for_each_site_or_split(tmp_path):
    (tmp_path / "north_train.csv").write_text("a,b,label\n1.5,yes,x\n")
    (tmp_path / "North val.csv").write_text("label;B;a\nx;0;2,5\n")
    (tmp_path / "south-test.tsv").write_text("label\tA\nx\t3.5\n")
    (tmp_path / "README.txt").write_text("About these files")
    dataset = load_dataset(Settings.parse({"dataset": str(tmp_path)}))
    rows = np.concatenate([dataset.train.examples, dataset.val.examples, dataset.test.examples])
    np.testing.assert_array_equal(rows, [[1, 1.5], [0, 2.5], [np.nan, 3.5]])
    assert (dataset.site_names, dataset.test.sites.tolist()) == (("north",), ["south"])
    assert dataset.test.names.tolist() == ["south-test.tsv:2"]


def test_a_patients_code_is_no_category_under_any_name(tmp_path):
    people = rng().integers(60, size=300)
    values = write_table(tmp_path / "t.csv", blobs()[0], people % 2, who=[f"K{n}" for n in people])
    assert load_dataset(Settings.parse(values)).left_out == {"who": "it names the patient"}


def test_an_id_that_runs_again_for_each_visit_names_the_patient(tmp_path):
    values = write_table(tmp_path / "t.csv", *blobs(), record_id=np.arange(300) % 75)
    assert len(set(load_dataset(Settings.parse(values)).test.patients)) < 20
    values = write_table(
        tmp_path / "t.csv", *blobs(), id=np.arange(300) % 75, at=np.arange(300) // 75
    )
    assert load_dataset(Settings.parse(values | {"site-column": "at"})).test.patients is None


def test_bands_and_codes_are_categories(tmp_path):
    bands, codes = np.resize(["<25", "25-30", ">30"], 300), np.resize([401.9, 250.0], 300)
    values = write_table(tmp_path / "t.csv", *blobs(), bmi=bands, icd=codes)
    *_, bmi, icd = load_dataset(Settings.parse(values | {"category-columns": "ICD"})).schema.types
    assert (len(bmi.categories), icd.categories) == (3, ("250", "401.9"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "w,label\n72 kg,x", "b": "w,label\n158lb,x"}, "b.csv line 2.* is in lb, and other"),
        ({"train": CLEAN, "test": CLEAN, "external": CLEAN}, "that of external.csv does not"),
        ({"a": 'w,label\n1,x\n2,"y\n3,x\n4,y\n'}, "line 3 opens a quote"),
    ],
)
def test_what_is_wrong_with_a_folder_of_tables_is_named(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    with pytest.raises(RunError, match=message):
        load_dataset(Settings.parse({"dataset": str(tmp_path)}))
