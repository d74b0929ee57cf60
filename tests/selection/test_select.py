import io
import json

import numpy as np
import pandas as pd
import pytest
from agreement import assert_right
from scipy import special, stats

import ppl_gibbs as pg

SIGNALS = {
    "intercept": lambda x: 0 * x[:, 0],
    "linear": lambda x: x @ [1.0, -0.5, 0],
    "random features": lambda x: np.sin(2 * x[:, 0]) + np.abs(x[:, 1]),
}


def table(kind, seed=0, rows=120):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return pd.DataFrame(x, columns=list("abc")).assign(y=SIGNALS[kind](x) + 0.4 * rng.normal(size=rows))


@pytest.fixture(scope="module")
def curved():
    return pg.select(table("random features"), target="y", workers=1)


@pytest.mark.parametrize("kind", SIGNALS)
def test_the_true_kind_is_chosen(kind):
    assert (
        sum(pg.select(table(kind, seed), "y", seed=seed, workers=1).best.kind == kind for seed in range(10))
        >= 9
    )


def test_the_evidence_is_in_the_targets_own_units(curved):
    rescaled = pg.select(table("random features").eval("y = 1000 * y + 5"), "y", workers=1)
    np.testing.assert_allclose(
        rescaled.table["log_evidence"], curved.table["log_evidence"] - 120 * np.log(1000)
    )


def test_the_chosen_models_evidence_survives_sampling(curved):
    assert_right(pg.evidence(curved.best.model()), curved.best.draw_log_evidence)


def test_a_saved_model_predicts_the_same_calibrated_intervals(curved, tmp_path):
    curved.save(tmp_path / "model.nc")
    new = table("random features", seed=1, rows=2000)
    predictions = pg.load(tmp_path / "model.nc").predict(new[["c", "a", "b"]])
    pd.testing.assert_frame_equal(predictions, curved.predict(new))
    # The noise is estimated from 120 rows, which leaves the coverage a standard error of 0.02.
    assert abs(new["y"].between(predictions["lower"], predictions["upper"]).mean() - 0.9) < 4 * 0.02
    assert (
        curved.best.log_density(new).mean()
        > stats.norm.logpdf(new["y"], new["y"].mean(), new["y"].std()).mean() + 0.3
    )


def test_copied_rows_do_not_pass_for_zero_noise():
    frame = table("linear")
    best, new = (
        pg.select(pd.concat([frame, frame[:50]]), "y", workers=1).best,
        table("linear", seed=1, rows=1000),
    )
    assert best.log_density(new).mean() > -0.8


@pytest.mark.parametrize("likelihood", ["bernoulli", "categorical", "poisson", "student_t"])
def test_sampled_likelihoods(likelihood, tmp_path, monkeypatch):
    if likelihood != "bernoulli":  # One runs the whole search.
        monkeypatch.setattr("ppl_gibbs.selection.search.widths", lambda *_: [16])
        monkeypatch.setattr("ppl_gibbs.selection.search._DRAWS", 2)
    frame, rng = table("linear", rows=80), np.random.default_rng(0)
    signal = SIGNALS["linear"](frame[list("abc")].to_numpy())
    frame["y"] = {
        "bernoulli": np.where(rng.random(80) < special.expit(3 * signal), "yes", "no"),
        "categorical": np.array(["low", "mid", "top"])[
            np.argmax(np.outer(signal, [-3, 0, 3]) + rng.gumbel(size=(80, 3)), axis=1)
        ],
        "poisson": rng.poisson(np.exp(1 + signal)),
        "student_t": 100 + 30 * signal + 5 * rng.standard_t(4, 80),
    }[likelihood]
    given = likelihood if likelihood in ("poisson", "student_t") else None
    selection = pg.select(frame, "y", likelihood=given, check=True, out=tmp_path, workers=1)
    assert (selection.best.likelihood, selection.best.kind) == (likelihood, "linear")
    assert selection.report.ok
    predictions = pg.load(tmp_path / "model.nc").predict(frame)
    if given:
        assert np.corrcoef(predictions["mean"], frame["y"])[0, 1] > 0.9
    else:
        assert (predictions["prediction"] == frame["y"]).mean() > 0.65
        np.testing.assert_allclose(predictions.iloc[:, 1:].sum(axis=1), 1)


def test_the_command_line_keeps_names_as_text(run_cli, tmp_path):
    frame = table("linear").rename(columns={"a": "<script>alert(1)</script>", "y": "=1+1 $x^$"})
    frame["[bold]kind"] = np.tile(["p", "q"], 60)
    frame.to_csv("data.csv", index=False)
    status, printed = run_cli("select", "data.csv", "--target", "=1+1 $X^$", "--out", "out", "--workers", "1")
    assert status == 0
    assert "[bold]kind" in printed
    assert "<script>" not in (tmp_path / "out/report.html").read_text()
    assert json.loads((tmp_path / "out/results.json").read_text())["best"]["log_evidence"] < 0
    frame.loc[1, "b"] = np.nan
    frame[:3].to_csv("new.csv", index=False)
    predictions = pd.read_csv(io.StringIO(run_cli("predict", "out", "new.csv")[1]))
    assert predictions["note"].fillna("").tolist() == ["", "b is missing", ""]
    frame[:3].assign(**{"[bold]kind": "r"}).to_csv("new.csv", index=False)
    status, printed = run_cli("predict", "out/model.nc", "new.csv")
    assert (status, printed.count("[bold]kind is the unseen category 'r'")) == (0, 3)


def test_class_labels_stay_text_in_a_spreadsheet(run_cli):
    table("intercept", rows=20)[["y"]].assign(y=["=1+1"] * 15 + ["b"] * 5).to_csv("data.csv", index=False)
    assert run_cli("select", "data.csv", "--target", "y", "--workers", "1")[0] == 0
    assert run_cli("predict", "ppl-gibbs-report", "data.csv")[1].splitlines()[1].startswith("2,'=1+1,")


def test_any_index_reaches_the_report_at_default_settings(tmp_path):
    frame = table("linear").set_axis(pd.date_range("2024-01-01", periods=120))
    frame.iloc[3, -1] = np.nan
    assert pg.select(frame, "y", out=tmp_path).best.kind == "linear"
    assert pg.Report.read(tmp_path).rows["missing target"] == ["2024-01-04 00:00:00"]


def test_predictions_are_plain_lines_with_plain_numbers(run_cli, monkeypatch):
    pd.DataFrame({"y": [-1] * 15 + [1] * 5}).to_csv("data.csv", index=False)
    assert run_cli("select", "data.csv", "--target", "y")[0] == 0
    monkeypatch.setattr("os.linesep", "\r\n")
    printed = run_cli("predict", "ppl-gibbs-report", "data.csv")[1]
    assert (printed.splitlines()[1].startswith("2,-1,"), "?" in printed) == (True, False)
