PYTHON ?= python3
BIN := .venv/bin
EXTRAS := local,s3,gcs,box,ray,mcp,wandb,mlflow,dev

.PHONY: install demo tools test test-quick lint bench docs

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "monte needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt -e '.[$(EXTRAS)]'
	@# On every core, which pip does not do. A few packages ship files that are not meant to compile.
	@$(BIN)/python -m compileall -qq -j0 -x /tests/ .venv/lib monte_core monte_plugin_* plugins >/dev/null 2>&1 || true
	@touch $@

demo: install
	@$(BIN)/monte demo

# The servers and the model that tests use. Where one cannot be had, its tests are skipped by name; in CI that fails.
tools: install
	@for script in tests/tools/*.sh; do \
		PYTHON="$(CURDIR)/$(BIN)/python" bash $$script || { echo "$$script did not finish"; [ -z "$$CI" ] || exit 1; }; \
	done

test: tools
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -q -rsfE

test-quick: install
	$(BIN)/pytest -n 2 -q -m 'not heavy and not optin'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: install
	$(BIN)/python docs/generate_cli.py > docs/cli.md

BENCHMARKS ?= false_promotions startup throughput hashing rows transfer report gym demo methods
bench: tools
	@for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py || exit 1; done
