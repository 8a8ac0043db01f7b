BIN := .venv/bin
ENGINE := scenarios/layers/engine

.PHONY: setup demo quick test lint bench lock conformance

setup:
	@sh tools/setup.sh

demo: setup
	$(BIN)/headwater probe run --scenario 4

quick: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q -n 2 -m "not slow"

# Most tests wait for a sandbox or a server for half of their time, so four at once fill two cores.
test:
	@sh tools/setup.sh --tests
	@$(MAKE) --no-print-directory lint
	$(BIN)/headwater probe check
	$(BIN)/pytest -q -n 4 --dist worksteal

# The example's parts run apart from each other, and two of them have a module named lib.
lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy harness tools
	$(BIN)/mypy oracles/*.py scenarios/repo/src
	MYPYPATH=$(ENGINE) $(BIN)/mypy $(ENGINE)/hwengine $(ENGINE)/bin/headwater scenarios/layers/hooks/hooks
	for variant in scenarios/variants/*/hooks; do \
		MYPYPATH=$(ENGINE):scenarios/layers/hooks/hooks $(BIN)/mypy $$variant || exit; done

# Puts the oracles' cases through the example engine and the real one: make conformance HEADWATER=PATH
conformance: setup
	HEADWATER="$(HEADWATER)" $(BIN)/pytest -q -n 2 tests/example/conformance.py

bench: setup
	$(BIN)/python -m benchmarks

lock: setup
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock
