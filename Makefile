PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

GOAL ?= What did the trips to Tokyo and London cost together, in euros?
SET ?= bfcl
AT_ONCE ?= 1
SPLIT ?= report

.PHONY: setup demo test test-live lint docs simulate bench bench-everyday bench-planning bench-recovery bench-answers bench-methods bench-classical

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: export GOAL := $(GOAL)
demo: setup
	$(BIN)/foreplan run "$$GOAL" --tools examples/trips/tools.py --candidates 1

# Four workers even on two cores, since the tests spend much of their time waiting for other processes.
test: setup
	$(BIN)/pytest -q -n 4 --dist worksteal

test-live: setup
	$(BIN)/pytest -q -m live --timeout 900

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: setup
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed.approvals
	$(if $(DATA),$(BIN)/python -m benchmarks.latency --data "$(DATA)")

bench-everyday: setup
	$(BIN)/python -m benchmarks.everyday --split $(SPLIT)

bench-planning: setup
	$(BIN)/python -m benchmarks.planning $(SET) --data "$(DATA)" --at-once $(AT_ONCE)

bench-recovery: setup
	$(BIN)/python -m benchmarks.recovery --at-once $(AT_ONCE)

bench-answers: setup
	$(BIN)/python -m benchmarks.answers documents --data "$(DATA)" --at-once $(AT_ONCE)
	$(BIN)/python -m benchmarks.answers closed-book --data "$(DATA)" --at-once $(AT_ONCE)

bench-methods: setup
	$(BIN)/python -m benchmarks.planners --at-once $(AT_ONCE)
	$(BIN)/python -m benchmarks.searches --at-once $(AT_ONCE)

bench-classical: setup
	BENCHMARK_DATA="$(DATA)" $(BIN)/pytest -q --timeout 0 --all-problems tests/classical/test_competitions.py
	$(BIN)/python -m benchmarks.hierarchies --data "$(DATA)"

simulate: setup
	$(BIN)/pytest -q -n auto --timeout 0 tests/engine/test_fault_injection.py tests/runtime/test_kills.py --plans 20000 --kills 200
	$(BIN)/pytest -q -n auto -m sweep
