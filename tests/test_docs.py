"""Every `python` and `sh` example in the docs runs, page by page and in order."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)(?: title=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.stem
)
def test_examples_run(page, run_cli, tmp_path):
    for folder in ("models", "reports"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    names = {}
    for language, title, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            (script := tmp_path / (title or "example.py")).write_text(code)
            names = runpy.run_path(str(script), names)
        elif all(line.startswith("ppl-gibbs ") for line in code.splitlines()):
            for line in code.splitlines():
                status, printed = run_cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, printed
        else:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            script = f"trap 'kill $(jobs -p)' EXIT\n{code}"
            assert (
                subprocess.run(
                    ["bash", "-ec", script], env=os.environ | {"PATH": path}, timeout=200
                ).returncode
                == 0
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
