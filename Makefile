# The first Python that is 3.12 or newer; override with `make PYTHON=...`.
PYTHON ?= $(shell for p in python3 python3.12 python3.13 python3.14; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && { echo $$p; break; }; done)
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
	@test -n "$(PYTHON)" || { echo "Python 3.12 or newer is needed; name it with make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv .venv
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
