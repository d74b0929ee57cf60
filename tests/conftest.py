import gc
import json
from pathlib import Path

import matplotlib
import numpy as np
import pytensor
import pytest
from hypothesis import settings

import ppl_gibbs as pg
from ppl_gibbs.cli import main

matplotlib.use("agg")
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared"


def pytest_collection_finish():
    """Building graphs otherwise spends much of its time on tracebacks and on collecting garbage."""
    pytensor.config.traceback__limit = 0
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def data_folder():
    if not (SHARED / "data").is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return SHARED / "data"


@pytest.fixture(scope="session")
def references():
    if not (SHARED / "reference").is_dir():
        pytest.skip("the reference values are not beside this checkout")
    return {path.stem: json.loads(path.read_text()) for path in (SHARED / "reference").glob("*.json")}


@pytest.fixture(scope="session")
def nist(data_folder):
    """NIST's two ill-conditioned regressions, with raw columns."""
    longley, filip = (
        np.loadtxt(data_folder / f"nist_{name}.csv", delimiter=",", skiprows=1)
        for name in ("longley", "filip")
    )
    return {
        "longley": pg.Regression(
            np.insert(longley[:, 1:], 0, 1, axis=1), longley[:, 0], prior_sd=1e6, noise_sd=300
        ),
        "filip": pg.Regression(filip[:, 1:] ** np.arange(11), filip[:, 0], prior_sd=1e3, noise_sd=0.003),
    }


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Run the command line in a scratch folder, for (exit status, all that it printed)."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["ppl-gibbs", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run
