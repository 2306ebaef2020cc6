PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test faults lint kafka demo-kafka bench pin

demo: .venv/installed
	$(BIN)/jobtrail demo --serve

test: .venv/installed
	$(BIN)/pytest

# The fault suite in its long form: 100 kills, and a flood of 800,000 lines.
faults: .venv/installed
	$(BIN)/pytest tests/faults --long

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka:
	deploy/local-kafka/start

demo-kafka: .venv/installed
	$(BIN)/jobtrail demo --kafka 127.0.0.1:9092 --serve --port 8472

bench: .venv/installed
	$(BIN)/python -m benchmarks

# Records the versions that the tests last passed with.
pin: .venv/installed
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
