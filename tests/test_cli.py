import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from agreement import assert_right

import ppl_gibbs as pg
from ppl_gibbs.problem.model_file import ModelFile

MODELS = Path(__file__).parents[1] / "models"


def test_help_loads_nothing_heavy():
    script = (
        "import sys, ppl_gibbs.cli; print([name for name in ('numpy', 'pymc', 'jax', 'arviz') if name in "
        "sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.py")), ids=lambda path: path.stem)
def test_the_gallery_has_the_right_answers(path):
    file = ModelFile(path)
    assert_right(pg.evidence(file.build({}), potentials=file.potentials), file.known_answer({})[0])


@pytest.mark.parametrize(
    "path",
    sorted(set(MODELS.glob("benchmarks/*.py")) - set(MODELS.glob("*/finnish*"))),
    ids=lambda path: path.stem,
)
def test_published_benchmarks(path, data_folder):
    import runpy

    defined = runpy.run_path(str(path))
    result = pg.evidence(defined["build"](data_folder / defined["DATA_FILE"]))
    result.se = (result.se**2 + defined.get("LOG_EVIDENCE_SE", 0) ** 2) ** 0.5
    assert_right(result, defined["LOG_EVIDENCE"], most_se=0.02)


def test_evidence(run_cli, tmp_path):
    status, printed = run_cli(
        "evidence", MODELS / "eight_schools.py", "--set", "centred=true", "--path", "--out", "out"
    )
    assert (status, "reliable" in printed) == (0, True)
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["log_evidence"] == pg.load(tmp_path / "out/evidence.nc").log_evidence
    status, printed = run_cli("evidence", MODELS / "mixture.py", "--budget", "10", "--target-se", "1e-6")
    assert (status, "NOT RELIABLE" in printed) == (1, True)


def test_compare(run_cli, tmp_path):
    arguments = [
        "compare",
        MODELS / "eight_schools.py",
        MODELS / "eight_schools_pooled.py",
        "--out",
        "out",
        "--prior-scales",
        "0.5,2",
    ]
    status, printed = run_cli(*arguments, "--workers", "2")
    assert (status, "eight_schools_pooled leads" in printed) == (0, True)
    assert "Reusing 3 of 3" in run_cli(*arguments)[1]
    assert len(json.loads((tmp_path / "out/results.json").read_text())["models"]) == 2


def test_each_command_at_its_defaults(run_cli, tmp_path):
    schools = MODELS / "eight_schools.py"
    assert run_cli("evidence", schools)[0] == 0
    assert run_cli("compare", schools, MODELS / "eight_schools_pooled.py")[0] == 0
    x = np.random.default_rng(0).normal(size=(2, 60))
    pd.DataFrame({"x": x[0], "y": 2 * x[0] + x[1]}).to_csv("table.csv", index=False)
    assert "Chosen for 'y': linear" in run_cli("select", "table.csv", "--target", "y")[1]
    assert len(run_cli("predict", "ppl-gibbs-report", "table.csv")[1].splitlines()) == 61
    assert run_cli("report", "ppl-gibbs-report")[0] == 0


def test_the_arguments_of_build_are_recorded_as_they_were_given(run_cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import datetime, pymc as pm\n"
        "def build(prior_scale=1, seed=0):\n"
        "    with pm.Model(coords={'day': [datetime.date(2024, 1, 1)]}) as model:\n"
        "        pm.Normal('y', pm.Normal('t', 0, prior_scale, dims='day'), observed=[seed])\n"
        "    return model\n"
    )
    assert (
        run_cli("evidence", "model.py", "--set", "prior_scale=10", "--set", "seed=7", "--out", "out")[0] == 0
    )
    settings = json.loads((tmp_path / "out/results.json").read_text())["settings"]
    assert (settings["prior_scale"], settings["seed"], settings["ppl-gibbs seed"]) == (10, 7, 0)


def test_validating_a_model_file_catches_a_wrong_answer(run_cli, tmp_path):
    assert run_cli("validate", MODELS / "constrained.py")[0] == 0
    source = (MODELS / "constrained.py").read_text()
    (tmp_path / "wrong.py").write_text(source.replace(" - np.log(0.5)", ""))
    status, printed = run_cli("validate", "wrong.py")
    assert (status, "2 failed" in printed) == (1, True)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("", ["evidence", "absent.py"], "There is no file absent.py"),
        ("x = 1", ["evidence", "model.py"], "must define a function build()"),
        ("def build(:", ["evidence", "model.py"], "SyntaxError"),
        ("def build():\n    return 1 / 0", ["evidence", "model.py"], "model.py, line 2: ZeroDivisionError"),
        ("def build():\n    return 3", ["evidence", "model.py"], "must return a pm.Model"),
        ("def build(data): ...", ["evidence", "model.py"], "--set data="),
        ("def build(data=1): ...", ["evidence", "model.py", "--set", "dta=2"], "Did you mean 'data'"),
        ("", ["compare", MODELS / "mixture.py", MODELS / "eight_schools.py"], "different observations"),
        ("", ["validate", "papre"], "Did you mean 'paper'"),
        ("", ["validate", "absent.toml"], "absent.toml"),
        ("", ["validate", "--widths", "10,abc"], "widths cannot be 'abc'"),
        ("", ["report", "."], "results.json"),
    ],
)
def test_bad_input_exits_with_its_cause(run_cli, tmp_path, source, arguments, message):
    (tmp_path / "model.py").write_text(source)
    status, printed = run_cli(*arguments)
    assert status == 2
    assert message in printed
