"""Tables on which a guess would lose data or misread it."""

import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_gibbs as pg
from ppl_gibbs.tables.columns import Columns
from ppl_gibbs.tables.encoding import Encoder
from ppl_gibbs.tables.preparation import Wishes, prepare
from ppl_gibbs.tables.reading import read_table, spelt


def trial(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    dose, cost = rng.uniform(0, 6, rows).round(2), rng.uniform(1000, 9000, rows).round(1)
    frame = pd.DataFrame({"site": rng.choice(["north", "south"], rows), "dose": dose, "cost": cost})
    return frame.assign(y=(10 + 2 * dose + rng.normal(size=rows)).round(2))


def prepared(frame, target="y", **wishes):
    return prepare(frame, target, Wishes(**wishes), None)


def read(cells, **spelling):
    return Columns(spelt(pd.DataFrame({"x": cells}), spelling.get("decimal"), spelling.get("order"))).read(
        "x"
    )


def with_row(frame, label, statistic):
    return pd.concat([frame, pd.DataFrame([{"site": label, **statistic}])], ignore_index=True)


def test_a_precise_or_separating_input_is_no_leak():
    conc = np.linspace(1, 50, 20)
    curve = pd.DataFrame({"conc": conc, "y": 0.02 * conc + np.random.default_rng(0).normal(0, 0.003, 20)})
    assert pg.select(curve, "y", workers=1).best.kind == "linear"
    petals = pd.DataFrame({"width": np.repeat([0.2, 0.3, 1.3, 1.5], 10), "y": np.repeat(["a", "b"], 20)})
    assert prepared(petals.assign(code=petals["y"] == "a")).leaks == ["code"]


def test_an_exact_line_on_its_own_is_a_question():
    frame = trial()[["dose"]].eval("y = 1.8 * dose + 32")
    with pytest.raises(pg.InputError, match=r"follows exactly from 'dose'.*--keep"):
        prepared(frame)
    selection = pg.select(frame, "y", keep=["dose"], workers=1)
    assert selection.predict(pd.DataFrame({"dose": [5]}))["mean"][0] == pytest.approx(41, abs=1e-3)


def test_a_leak_is_seen_through_its_gaps():
    frame = trial().eval("rest = cost - y")
    frame.loc[:4, "rest"] = np.nan
    assert prepared(frame).leaks == ["cost", "rest"]


@pytest.mark.parametrize(
    ("cells", "decimal", "first"), [(["1.318", "782"], ",", 1318), (["3,727", "4,220"], ",", 3.727)]
)
def test_an_ambiguous_mark_is_a_question(cells, decimal, first):
    with pytest.raises(pg.InputError, match=f"Row 0 of column 'x' holds '{cells[0]}'.*--decimal"):
        read(cells)
    assert read(cells, decimal=decimal).values[0] == first


@pytest.mark.parametrize("form", ["{}%", "{} kg", "{}°C", "₹{}", "CHF {}", "R$ {}", "{} €", "{} km/h"])
def test_a_unit_is_no_obstacle(form):
    values = trial()["cost"]
    column = read([*map(form.format, values), "-"])
    assert column.values[:-1].tolist() == values.tolist()
    assert np.isnan(column.values.iloc[-1])


@pytest.mark.parametrize(
    ("cells", "values"),
    [(["$1,200.50", "($3.5)", "-$2", "7"], [1200.5, -3.5, -2, 7]), (["₹12,34,567"], [1234567])],
)
def test_money_as_accountants_write_it(cells, values):
    assert read(cells).values.tolist() == values


@pytest.mark.parametrize(
    ("usual", "odd"), [("{} kg", "300 g"), ("{}%", "0.4"), ("${}", "€3"), ("{}k", "900")]
)
def test_another_unit_is_named(usual, odd):
    with pytest.raises(pg.InputError, match=f"Row 40 of column 'x' holds '{odd}', in another unit"):
        read([*map(usual.format, trial()["cost"]), odd])


def test_measurements_are_not_dropped_as_identifiers():
    frame = trial()
    with pytest.raises(pg.InputError, match=r"'approx .*looks like a measurement"):
        prepared(frame.assign(cost=frame["cost"].map("approx {}".format)))


def test_new_rows_are_read_as_the_training_rows_were(tmp_path):
    frame = trial()
    texts = {
        "dose": frame["dose"].map("{}%".format),
        "cost": frame["cost"].map(lambda x: f"{x}".replace(".", ",")),
    }
    pg.select(frame.assign(**texts), "y", workers=1).save(tmp_path / "model.nc")
    model = pg.load(tmp_path / "model.nc")
    book = openpyxl.Workbook()
    for row in (["site", "dose", "cost"], ["north", 0.045, "4.000"]):
        book.active.append(row)
    book.active["B2"].number_format = "0.0%"
    book.save(tmp_path / "new.xlsx")
    new = pd.DataFrame({"site": ["north"], "dose": "4.5%", "cost": 4000})
    assert model.predict(read_table(tmp_path / "new.xlsx")).to_numpy() == pytest.approx(
        model.predict(new).to_numpy()
    )
    with pytest.raises(pg.InputError, match=r"holds '0\.045', but the model learnt this column in '%'"):
        model.predict(new.assign(dose=0.045))


@given(st.integers(8, 200), st.integers(0, 99), st.sampled_from(["Total (all sites)", "Gesamt", None]))
def test_a_total_is_left_out_and_listed(rows, seed, label):
    frame = trial(rows, seed)
    table = prepared(with_row(frame, label, frame.sum(numeric_only=True).round()))
    assert (table.rows["used"], table.rows.get("sums up other rows")) == (rows, [rows])


def test_subtotals_and_statistics_are_left_out():
    frame = trial()
    parts = [with_row(part, "Subtotal", part.sum(numeric_only=True)) for part in (frame[:15], frame[15:])]
    untidy = pd.concat(parts, ignore_index=True)
    for label, statistic in {"Total": frame.sum, "Mean": frame.mean, "Std dev": frame.std}.items():
        untidy = with_row(untidy, label, statistic(numeric_only=True))
    np.testing.assert_array_equal(prepared(untidy).inputs, prepared(frame).inputs)


@given(st.integers(0, 99), st.sampled_from(["average", "total knee", "Max", "SD"]))
def test_a_category_may_sound_like_a_statistic(seed, label):
    frame = trial(seed=seed)
    frame.loc[[3, 11, 20, 38, 39], "site"] = label
    assert prepared(frame).rows["used"] == 40


def test_a_last_row_with_only_a_known_label_is_no_footnote():
    frame = pd.DataFrame({"x": [*range(19), np.nan], "y": ["very good", "very poor"] * 10})
    assert prepared(frame).rows["used"] == 20


def test_a_doubtful_row_is_a_question_with_two_answers(run_cli):
    with_row(trial(), "Total", {"dose": 1, "cost": 2000, "y": 12}).to_csv("data.csv", index=False)
    command = ["select", "data.csv", "--target", "y", "--workers", "1"]
    status, printed = run_cli(*command)
    assert (status, "Row 42 of column 'site' holds 'Total'" in printed) == (2, True)
    assert "Used 40 of 41 rows" in run_cli(*command, "--drop-row", "42")[1]
    assert "Used 41 of 41 rows" in run_cli(*command, "--keep-row", "42")[1]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%m/%d/%y",
        "%b %d, %Y",
        "%d-%b-%y",
        "%Y/%m/%d %H:%M",
        None,
    ],
)
def test_dates_in_any_spelling(form):
    days = pd.date_range("2024-01-01", periods=40, freq="5D")
    column = read(days.strftime(form) if form else days)
    assert (column.kind, column.values.tolist()) == ("date", list(range(19723, 19923, 5)))


def test_quarters_are_dates():
    assert read(["2024Q1", "2024-Q2", "Q3 2024"]).values.tolist() == [19723, 19814, 19905]


def test_an_ambiguous_date_is_a_question():
    cells = ["01/01/2024", "01/02/2024", "01/03/2024"]
    with pytest.raises(pg.InputError, match=r"Row 1 .*'01/02/2024'.*--date-order dmy or mdy"):
        read(cells)
    assert [np.diff(read(cells, order=order).values)[0] for order in ("dmy", "mdy")] == [31, 1]


def test_a_trend_in_dates_is_found_and_its_extrapolation_marked():
    days = pd.date_range("2024-01-01", periods=60)
    y = np.arange(60) + np.random.default_rng(0).normal(size=60)
    selection = pg.select(pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": y}), "y", workers=1)
    predictions = selection.predict(pd.DataFrame({"day": ["01/02/2024", "01/03/2024"]}))
    assert predictions["mean"].tolist() == pytest.approx([31, 60], abs=1.5)  # Five standard errors.
    assert predictions["note"].tolist() == ["", "day is outside the training range"]


def test_counters_ticks_and_odd_categories_are_inputs():
    frame = trial().assign(
        day=range(1, 41),
        geno=np.resize(["AA", "Aa", "aa"], 40),
        region=np.resize(["NA", "EU", "APAC", "LATAM"], 40),
        tick=np.resize([1, np.nan, np.nan], 40),
        grade=np.resize(["1st", "3rd", "3rd", "2nd", "3rd"], 40),
        **{"price index": np.arange(700, 740)},
    )
    levels = {encoder.name: len(encoder.levels) for encoder in prepared(frame).encoders}
    numbers = dict.fromkeys(["dose", "cost", "day", "price index"], 0)
    assert levels == numbers | {"site": 2, "geno": 3, "region": 4, "tick": 2, "grade": 3}


def test_a_compressed_file_is_read(tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(trial().to_csv(index=False).encode()))
    np.testing.assert_array_equal(
        prepared(read_table(tmp_path / "table.csv.gz")).inputs, prepared(trial()).inputs
    )


def test_missing_inputs_cost_no_rows_and_widen_their_own_intervals():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2300, 10))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + rng.normal(size=2300))
    gappy, new = frame.mask(rng.random(frame.shape) < [0.1] * 10 + [0])[:300], frame[300:]
    selection = pg.select(gappy, "y", workers=1)
    assert (selection.report.rows["used"], len(selection.best.encoders)) == (300, 10)
    ridge = np.linalg.lstsq(gappy.fillna(0).iloc[:, :10], gappy["y"])[0]
    errors = (selection.predict(new)["mean"] - new["y"]) ** 2 - (x[300:] @ ridge - new["y"]) ** 2
    assert errors.mean() < 5 * errors.sem() < 0.1

    whole = pg.select(frame[:300], "y", workers=1)
    filled = whole.predict(new.assign(x0=np.nan, x1=np.nan))
    # With the noise estimated from 300 rows, the coverage has a standard error of 0.015.
    assert new["y"].between(filled["lower"], filled["upper"]).mean() == pytest.approx(0.9, abs=5 * 0.015)


def test_each_row_given_gets_a_row_with_its_identifiers(run_cli):
    frame = trial()
    frame.to_csv("data.csv", index=False)
    assert run_cli("select", "data.csv", "--target", "y", "--workers", "1")[0] == 0
    new = with_row(frame[:9], "Total", frame[:9].sum(numeric_only=True))
    new.loc[1, "site"] = "east"
    new.assign(id=[f"00{row}" for row in range(10)], note="=see above").to_csv("new.csv", index=False)
    status, printed = run_cli("predict", "ppl-gibbs-report", "new.csv")
    table = pd.read_csv(io.StringIO(printed), dtype=str).fillna("")
    assert (status, table["id"][7], table["note (given)"][0]) == (0, "007", "'=see above")
    assert table["note"][[0, 1, 9]].tolist() == [
        "",
        "site is the unseen category 'east'",
        "no observation: sums up other rows",
    ]
    assert (table["mean"] != "").tolist() == [True] * 9 + [False]


@pytest.mark.parametrize(("centre", "value"), [(50.0, 45), (0.5, 0.45)], ids=["from text", "from a workbook"])
def test_a_model_of_format_1_keeps_its_scale_of_percentages(centre, value):
    stored = Encoder(name="p", centre=[centre], scale=centre / 2, levels=[])
    assert stored.read(Columns(pd.DataFrame({"p": ["45%"]}))).tolist() == [value]
