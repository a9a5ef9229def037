# `make test PYTHON=python3.13 VENV=.venv313` tries another interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST_FLAGS ?= -n 2

.PHONY: demo docs test test-floors lint format soak bench bench-agentdojo bench-tau bench-mcp-conformance dist

demo: $(VENV)/.has-bitjang
	$(BIN)/bitjang demo

# A broken link or anchor fails the build.
docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict
	@echo "To read and search it: $(BIN)/mkdocs serve"

test: $(VENV)/.has-test
	$(BIN)/pytest $(PYTEST_FLAGS)

# `make test-floors EXTRAS="sql html"` tries only those.
test-floors: $(VENV)/.has-floors
	$(BIN)/python tests/floors.py $(EXTRAS)

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(VENV)/.has-test
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

soak: $(VENV)/.has-test $(VENV)/.has-fuzz
	BITJANG_SOAK=1 $(BIN)/pytest --timeout 3600 tests/faults
	$(BIN)/python fuzz/parsers.py --seconds 600

BENCHMARKS ?= calls growth totals streams sandbox hook proxy review fleet round_trips
bench: $(VENV)/.has-test $(VENV)/.has-bench
	for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python bench/$$name.py || exit; done

# AgentDojo's dependencies conflict with the frameworks', so it has an environment of its own.
bench-agentdojo: .venv-agentdojo/.has-agentdojo
	.venv-agentdojo/bin/python bench/agentdojo/run.py
	.venv-agentdojo/bin/python bench/agentdojo/drafts.py

# `make bench-tau TAU=PATH` takes a clone of github.com/sierra-research/tau-bench.
bench-tau: $(VENV)/.has-bitjang
	$(BIN)/python bench/tau/run.py $(TAU)

# It needs Linux, and Node 22 or newer.
bench-mcp-conformance: $(VENV)/.has-test
	npm install --no-package-lock --prefix bench/mcp_conformance
	$(BIN)/python bench/mcp_conformance/run.py

dist: $(VENV)/.has-test
	$(BIN)/python -m build

%/bin/python:
	$(PYTHON) -m venv $*

$(VENV)/.has-bitjang: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.has-test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[all]' -r tests/requirements.txt
	touch $@

$(VENV)/.has-bench: bench/requirements.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -r $<
	touch $@

$(VENV)/.has-docs: docs/requirements.txt constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -r $<
	touch $@

$(VENV)/.has-floors: | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt packaging uv
	touch $@

$(VENV)/.has-fuzz: | $(BIN)/python
	$(BIN)/pip install -q atheris
	touch $@

.venv-agentdojo/.has-agentdojo: bench/agentdojo/requirements.txt | .venv-agentdojo/bin/python
	.venv-agentdojo/bin/pip install -q -r $< -e .
	touch $@
