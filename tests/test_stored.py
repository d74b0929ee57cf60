"""What a release wrote still opens, and a result is never lost to its labels or to the console."""

import datetime
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import zoo

import ppl_gibbs as pg

ROOT = Path(__file__).parents[1]
FORMAT_1 = ROOT / "tests/stored/format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


def test_an_evidence_of_format_1(tmp_path):
    result = pg.load(FORMAT_1 / "evidence.nc")
    assert result.to_dict() == EXPECTED["evidence"]
    assert result.path.to_dict("list") == EXPECTED["path"]
    assert result.posterior["posterior"]["rate"].mean() == EXPECTED["rate"]
    assert list(result.posterior["log_likelihood"]["row"]) == list("abcd")
    result.save(tmp_path / "again.nc")
    assert pg.load(tmp_path / "again.nc") == result
    assert pg.compare({"old": result, "new": zoo.poisson_rate().model})["ranking_reliable"].all()
    with pytest.raises(pg.ModelError, match="different observations"):
        pg.compare({"old": result, "other": zoo.normal_mean().model})


@pytest.mark.parametrize("likelihood", ["normal", "bernoulli", "student_t"])
def test_a_model_of_format_1(likelihood):
    model, expected = pg.load(FORMAT_1 / f"model-{likelihood}.nc"), EXPECTED[likelihood]
    for name in ("name", "log_evidence", "draw_log_evidence"):
        assert getattr(model, name) == expected[name]
    predictions = model.predict(pd.DataFrame({"dose": [1.0, 4.5], "site": ["north", "south"]}))
    # Student-t intervals are simulated: five standard errors of the difference of two 5% quantiles of 800.
    tolerance = 5 * np.sqrt(2) * 0.15 if likelihood == "student_t" else 1e-9
    stored = pd.DataFrame(expected["predictions"])
    pd.testing.assert_frame_equal(predictions, stored, atol=tolerance, check_dtype=False)
    assert len(model.model().observed_RVs) == 1


@pytest.mark.parametrize("command", ["evidence", "compare", "select", "validate"])
def test_results_of_format_1(command, run_cli, tmp_path):
    shutil.copy(FORMAT_1 / f"{command}.json", tmp_path / "results.json")
    stored = json.loads((tmp_path / "results.json").read_bytes())
    assert json.loads(pg.Report.read(tmp_path).to_json()) == stored
    status, printed = run_cli("report", ".")
    assert (status, stored["verdict"] in printed) == (0, True)


def test_a_copy_of_a_report_is_rendered_again_unless_it_was_edited(run_cli, tmp_path):
    for name in ("copy", "edited"):
        shutil.copytree(ROOT / "reports/default", tmp_path / name)
    assert run_cli("report", "copy")[0] == 0
    assert (tmp_path / "copy/figures/path.pdf").exists()
    page = tmp_path / "edited/report.html"
    page.write_bytes(edited := page.read_bytes().replace(b"</h1>", b"</h1>My notes."))
    assert run_cli("report", "edited")[0] == 2
    assert page.read_bytes() == edited


LABELS = {
    "dates": [datetime.date(2024, 1, day) for day in (1, 2, 3)],
    "zoned times": pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"),
    "plain times": pd.date_range("2024-03-30", periods=3),
    "periods": pd.period_range("2024-01", periods=3, freq="M"),
    "bins": pd.cut([1, 5, 9], 3).categories,
    "categories": pd.Categorical(["low", "mid", "top"]),
    "durations": pd.to_timedelta([1, 2, 3], "D"),
    "flags": [True, False, None],
    "pairs": [("a", "x"), ("a", "y"), ("b", "x")],
    "mixed": [1, "two", (3, 4)],
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_coordinates_are_saved(kind, tmp_path):
    with pm.Model(coords={"a/b": LABELS[kind]}) as model:
        pm.Normal("y", pm.Normal("t", dims="a/b"), 1, observed=[0.5, 1, 1.5], dims="a/b")
    result = pg.evidence(model)
    result.save(tmp_path / "result.nc")
    loaded = pg.load(tmp_path / "result.nc")
    assert loaded == result
    expected = map(str, LABELS[kind]) if kind == "mixed" else LABELS[kind]
    assert list(loaded.posterior["posterior"].indexes["a_b"]) == list(expected)
    assert len(az.summary(az.from_netcdf(tmp_path / "result.nc"))) == 3


def test_a_console_that_lacks_our_characters(tmp_path):
    command = [
        sys.executable,
        "-m",
        "ppl_gibbs",
        "evidence",
        ROOT / "models/eight_schools.py",
        "--out",
        tmp_path,
    ]
    ended = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (ended.returncode, "BIC+" in ended.stdout.decode("cp1252")) == (0, True), ended.stderr
    assert pg.load(tmp_path / "evidence.nc").reliable


def test_a_report_prints_in_any_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert "along beta: KL" in str(pg.Report.read(ROOT / "reports/default")).encode("ascii").decode()
