PYTHON ?= python3
BIN := .venv/bin
INPUTS := pyproject.toml constraints.txt .python-version

.PHONY: install demo test test-hosts lint browser network meep docs pins

# Where MEEP cannot be installed, this says why and goes on.
install: .venv/installed
	-$(BIN)/metafarm setup meep

.venv/installed: $(INPUTS)
	$(PYTHON) scripts/install.py
	touch $@

.venv/installed-dev: $(INPUTS)
	$(PYTHON) scripts/install.py dev
	touch .venv/installed $@

demo: .venv/installed
	$(BIN)/metafarm campaign absorber --out runs/demo --budget 256 --accuracy draft --test-points 200
	$(BIN)/metafarm design best runs/demo --solver yee
	@echo "Open runs/demo/report.html"
	@echo "To check the design on MEEP too, which takes minutes: make install && $(BIN)/metafarm design best runs/demo"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The explorer's tests drive Chromium. Without one they are skipped, or fail if CI is set.
browser:
	-command -v chromium || command -v chromium-browser || command -v google-chrome || \
		{ [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq --yes chromium; }

# Test hosts are made with iproute2, and only by root. For other users their tests are skipped.
network: browser
	-[ "$$(id -u)" != 0 ] || command -v ip || \
		{ apt-get update -qq && apt-get install -qq --yes iproute2; }

meep: .venv/installed-dev
	$(BIN)/metafarm setup meep

# The tests start hundreds of processes, and none should have to compile the source.
test: .venv/installed-dev
	$(MAKE) --jobs 3 lint network meep
	$(BIN)/python -m compileall -q farm training
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

# The long proofs on separate hosts, as root on Debian or Ubuntu. See docs/clusters.md.
HOST_PACKAGES := iproute2 munge openssh-client openssh-server openssl rsync slurm-client slurmctld \
	slurmd vde-switch vde-wirefilter
test-hosts: meep
	bash tests/hosts/install-packages.sh $(HOST_PACKAGES)
	$(BIN)/pip download --quiet --dest .tools/wheels uv==$$(.tools/bin/uv --version | cut -d' ' -f2)
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/hosts/test_*.py tests/hosts/proof_*.py
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/scaling.py

# Writes the API reference from the docstrings.
docs: .venv/installed
	$(BIN)/python scripts/api_reference.py

# Pins every library at its latest release.
pins:
	.tools/bin/uv pip compile pyproject.toml --extra dev --extra gpu --upgrade --quiet --no-annotate \
		--custom-compile-command "make pins" --output-file constraints.txt
