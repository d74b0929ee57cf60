"""Files that were once misread. They are kept beside the checkout."""

import numpy as np
import pytest

import ppl_gibbs as pg
from ppl_gibbs.tables.preparation import Wishes, prepare
from ppl_gibbs.tables.reading import read_table, spelt


@pytest.fixture
def case(data_folder):
    if not (folder := data_folder.parent / "cases/tables").is_dir():
        pytest.skip("the untidy tables are not beside this checkout")
    return lambda name: read_table(folder / name)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        *((f"{name}.csv", 4) for name in ("subtotal", "total_with_words", "mean_and_sd_rows")),
        *((name, 4) for name in ("r_write_table.txt", "compressed.csv.gz")),
        *((f"{name}.csv", 2) for name in ("total_unlabelled", "average_is_a_category", "day_counter")),
        *(
            (f"{name}.csv", 2)
            for name in ("price_index", "genotypes", "region_na", "percent_with_dash", "units")
        ),
    ],
)
def test_the_forty_rows_and_every_input_are_used(case, name, inputs):
    table = prepare(case(name), "yield", Wishes(), None)
    np.testing.assert_array_equal(table.y, case("day_counter.csv")["yield"].astype(float))
    assert len(table.encoders) == inputs
    levels = {"genotypes.csv": 3, "region_na.csv": 4, "percent_with_dash.csv": 0, "units.csv": 0}
    assert name not in levels or len(table.encoders[1].levels) == levels[name]


@pytest.mark.parametrize(
    ("name", "value"), [("thousands_dot.tsv", 1318), ("quoted_decimal_comma.csv", 3.727)]
)
def test_an_ambiguous_mark_is_a_question(case, name, value):
    with pytest.raises(pg.InputError, match="--decimal"):
        prepare(case(name), "yield", Wishes(), None)
    assert value in prepare(spelt(case(name), ",", None), "yield", Wishes(), None).y


def test_a_calibration_curve_is_linear(case):
    assert pg.select(case("calibration.csv"), "absorbance", workers=1).best.kind == "linear"


def test_a_percentage_is_the_same_in_a_workbook(case):
    model = pg.select(case("percent_train.csv"), "yield", workers=1)
    one, other = (model.predict(case(f"percent_new.{kind}")).to_numpy() for kind in ("csv", "xlsx"))
    np.testing.assert_allclose(one, other)


def test_every_average_row_is_predicted(case):
    frame = case("average_is_a_category.csv")
    assert pg.select(frame, "yield", workers=1).predict(frame)["mean"].count() == 40
