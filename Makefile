PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench coverage fuzz

demo: $(VENV)/.run
	$(BIN)/prederr report sample_data/study.csv --units mg/L --predicted base --predicted covariate \
		--cuts 15,25 --key time --time time --confidence 95 --note 'Simulated data.' \
		-o demo/report.html -o demo/report.md

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.lint
	$(BIN)/python scripts/keywords.py | $(BIN)/ruff format - > src/prederr/config/keywords.py
	$(BIN)/python scripts/reference.py > docs/reference.md

# An ordinary install, as users have: an editable one starts more slowly.
bench: .bench/peers/.installed
	$(PYTHON) -m venv .bench/prederr
	.bench/prederr/bin/pip install --quiet '.[word]' openpyxl pandas
	.bench/prederr/bin/python benchmarks/against_peers.py .bench/peers/bin/python
	.bench/prederr/bin/python benchmarks/features.py

coverage: $(VENV)/.run
	$(BIN)/python benchmarks/interval_coverage.py 5000 12 30
	$(BIN)/python benchmarks/agreement_coverage.py

fuzz: $(VENV)/.run
	$(BIN)/python tests/fuzz.py 180

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.run
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

.bench/peers/.installed:
	$(PYTHON) -m venv .bench/peers
	.bench/peers/bin/pip install --quiet duckdb pandas pyarrow utilsforecast
	touch $@
