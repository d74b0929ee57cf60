"""A table as people really save it gives the clean table's numbers, or a message that names the cause."""

import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_gibbs as pg
from ppl_gibbs.tables.columns import Columns
from ppl_gibbs.tables.preparation import Wishes, prepare
from ppl_gibbs.tables.reading import read_table

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "Größe": RNG.normal(2000, 900, 30).round(2),
        "colour": RNG.choice(["rosé", "red", "white"], 30),
        "count": RNG.integers(0, 9, 30),
        "Qualité": RNG.normal(size=30).round(3),
    }
)
CLEAN = FRAME.to_csv(index=False)
VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "a footnote": CLEAN + "Source: the cellar book\n",
    "units": FRAME.assign(**{"Größe": FRAME["Größe"].map("{} m²".format)}).to_csv(index=False),
    "padding": CLEAN.replace(",", " ,  "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n", 3),
    "a title": "Harvest report, 2024\n\n" + CLEAN,
    "a padded title": "Harvest;;;\n;;;\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
    "a total": CLEAN + "Total,,120,3.5\n",
    "a repeated header": CLEAN + CLEAN.splitlines()[0],
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "an index column": FRAME.to_csv(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "letter case": CLEAN.replace("red", "RED", 2),
    "thousands separators": FRAME.assign(**{"Größe": FRAME["Größe"].map("{:,.2f}".format)}).to_csv(
        index=False
    ),
    "rows without a target": CLEAN + "1.5,red,1,?\n1.5,red,1,\n",
}


def prepared(source, target="qualité", **options):
    frame = source if isinstance(source, pd.DataFrame) else read_table(source)
    return prepare(frame, target, Wishes(**options), None)


def assert_same_as_clean(path):
    table, clean = prepared(path), prepared(FRAME)
    np.testing.assert_array_equal(table.inputs, clean.inputs)
    np.testing.assert_array_equal(table.y, clean.y)


@pytest.mark.parametrize("name", VARIANTS)
def test_text_variants(name, tmp_path):
    (tmp_path / "table.csv").write_bytes(VARIANTS[name].encode())
    assert_same_as_clean(tmp_path / "table.csv")


def test_spaces_and_row_names_as_r_writes_them(tmp_path):
    FRAME.set_axis(range(1, 31)).to_csv(tmp_path / "table.txt", sep=" ", index_label=False)
    assert_same_as_clean(tmp_path / "table.txt")


def test_excel_and_parquet(tmp_path):
    FRAME.to_excel(tmp_path / "table.xlsx", index=False, startrow=2, startcol=1)
    FRAME.to_parquet(tmp_path / "table.parquet")
    assert_same_as_clean(tmp_path / "table.xlsx")
    assert_same_as_clean(tmp_path / "table.parquet")


def test_both_spellings_of_the_wine_table(data_folder):
    one, other = (
        prepared(data_folder / f"winequality_red{suffix}.csv", "QUALITY") for suffix in ("", "_decimal_comma")
    )
    np.testing.assert_array_equal(one.inputs, other.inputs)


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=6),
    st.sampled_from(["{:.2f}", "{:,.2f}", "{:.6e}"]),
    st.booleans(),
)
def test_numbers_in_either_spelling(values, form, uses_commas):
    texts = [form.format(value) for value in values]
    spelt = [text.translate(str.maketrans(".,", ",.")) for text in texts] if uses_commas else texts
    assert Columns(pd.DataFrame({"x": spelt})).read("x").values.tolist() == [
        float(text.replace(",", "")) for text in texts
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,y\n", "no rows"),
        (b"a,yy\n1,2\n", "Did you mean 'yy'"),
        (b"a,y\n" + b"1,7\n2,7\n" * 5, "'y' is constant"),
        (b"a,y\n1.5,1\n2.5,2\nl.5,4\n", "Row 4 of column 'a' holds 'l.5'"),
        (b"a;y\n1,234;1\n2,500;2\n", "decimal mark or a thousands separator"),
        (b"a,y\n1,2\n1,2\n3,4,5\n1,2\n1,2\n", "Row 4 .* has 3 cells"),
        (b"a,a,y\n1,2,3\n", "Two columns are named 'a'"),
        ("é,y\n1,2\n".encode("cp1252"), "--encoding cp1252"),
    ],
)
def test_unusable_files_name_the_cause(content, message, tmp_path):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(pg.InputError, match=message):
        prepared(tmp_path / "table.csv", "y")


def test_everything_left_out_is_accounted_for():
    extra = RNG.normal(size=30)
    frame = FRAME.assign(
        id=RNG.permutation(30) + 500,
        name=[f"wine {i}" for i in range(30)],
        same=1,
        sparse=np.where(np.arange(30) < 20, np.nan, extra),
        logged=np.exp(FRAME["Qualité"]),
        part=extra,
        total=FRAME["Qualité"] + extra,
    )
    table = prepared(frame, drop=["COUNT"])
    why = {column["column"]: column["why"] for column in table.columns if column["why"]}
    expected = {
        "count": "dropped",
        "id": "identifier",
        "name": "identifier",
        "same": "constant",
    }
    expected |= dict.fromkeys(["part", "total"], "leak")
    assert set(why) == set(expected)
    assert all(word in why[name] for name, word in expected.items())
    assert "'logged' puts the rows in the same order" in " ".join(table.notes)
    kept = prepared(frame, keep=["id", "name", "total"])
    assert [column["column"] for column in kept.columns if column["why"]] == ["same"]


def test_a_table_past_the_limits_is_refused():
    with pytest.raises(pg.InputError, match="1,000,001 rows; the limit is 1,000,000"):
        prepared(pd.DataFrame({"y": np.zeros(1_000_001)}), "y")


def test_parquet_with_nullable_and_list_columns(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 30))
    frame = pd.DataFrame({"y": x[0], "tags": [["a", "b"], ["c"]] * 15, "count": pd.array([*x[1, 1:], None])})
    frame.to_parquet(tmp_path / "table.parquet")
    assert prepared(tmp_path / "table.parquet", "y").inputs.shape == (30, 2)


@pytest.mark.parametrize("part", ["xl/workbook.xml", "xl/worksheets/sheet1.xml", "[Content_Types].xml"])
def test_a_damaged_workbook_is_named(part, tmp_path):
    pd.DataFrame({"x": range(9), "y": range(9)}).to_excel(tmp_path / "whole.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "whole.xlsx") as whole,
        zipfile.ZipFile(tmp_path / "cut.xlsx", "w") as cut,
    ):
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: -40 if name == part else None])
    with pytest.raises(pg.InputError, match=r"Cannot read .*cut\.xlsx"):
        read_table(tmp_path / "cut.xlsx")
