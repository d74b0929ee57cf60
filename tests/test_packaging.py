import ast
import re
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
