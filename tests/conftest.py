import json
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared"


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
