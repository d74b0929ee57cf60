# nutpie has no build for Python 3.15. To name another Python, run `make PYTHON=...`.
PYTHON ?= python3.14
BIN = .venv/bin
IN_PARALLEL = -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: report test test-lowest lint reference

report: .venv/installed
	$(BIN)/ppl-gibbs validate --out reports/runs/default

# Idle BLAS threads otherwise spin on the cores that the other tests need.
test: .venv/installed
	OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest $(IN_PARALLEL)

# The tests again, with every dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	grep -o '"[^"]*>=[^"]*"' pyproject.toml | sed -nE 's/^"([a-z0-9-]+)[^>]*>=([0-9.]+).*/\1==\2/p' > build/lowest.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest.txt --editable ".[dev]"
	build/lowest/bin/pytest $(IN_PARALLEL)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	@$(PYTHON) --version || { echo "Python 3.14 is needed; name it with make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# Renew the committed reports and the README's figure.
reference: .venv/installed
	for suite in default paper; do \
		$(BIN)/ppl-gibbs validate $$suite --out reports/runs/$$suite && mkdir -p reports/$$suite && \
		cp reports/runs/$$suite/report.html reports/runs/$$suite/results.json reports/$$suite || exit 1; \
	done
	$(BIN)/python -c "import ppl_gibbs as pg; \
		pg.Report.read('reports/default').figure('path')[0].figure.savefig('reports/path.png', dpi=90)"
