PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint browser

install: .venv/installed

# Where MEEP cannot be installed, this says why and goes on.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	-$(BIN)/metafarm setup meep
	touch $@

demo: install
	$(BIN)/metafarm campaign absorber --out runs/demo --budget 256 --accuracy draft --test-points 200
	$(BIN)/metafarm design best runs/demo
	@echo "Open runs/demo/report.html"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The explorer's tests drive Chromium. Without one they are skipped, or fail if CI is set.
browser:
	-command -v chromium || command -v chromium-browser || command -v google-chrome || \
		{ [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq --yes chromium; }

test: lint browser
	$(BIN)/metafarm setup meep
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup
