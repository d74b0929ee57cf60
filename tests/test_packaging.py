import ast
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_imported_package_is_declared_with_its_lowest_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["dask"]
    assert all(">=" in requirement for requirement in requirements)
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {
        (getattr(node, "module", None) or alias.name).split(".")[0]
        for path in (ROOT / "ppl_gibbs").rglob("*.py*")
        if path.suffix in (".py", ".pyi")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
        for alias in node.names
    } - {"ppl_gibbs", *sys.stdlib_module_names}
    providers = metadata.packages_distributions()
    assert {providers[name][0].lower().replace("_", "-") for name in imported} - declared == set()


def test_the_closed_forms_load_no_pymc():
    script = """
import sys, numpy as np, pandas as pd, ppl_gibbs as pg
problem = pg.Regression(*pg.Experiment(5, d=4).sample(20), ridge=0.1, noise_sd=0.3)
problem.criteria(), problem.sweep_widths(), problem.predict(problem.features)
frame = pd.DataFrame(problem.features).assign(y=problem.y)
pg.select(frame, "y", workers=1).predict(frame)
print({"pymc", "jax", "arviz"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
