PYTHON ?= python3
GPI_LS_PYTHON ?= python3.14
BIN := .venv/bin
# morl-baselines requires pygame, which has no build for Python 3.14 or later. No peer imports it.
INSTALL_PEERS := install --quiet --no-deps morl-baselines==1.3.0

.PHONY: demo test bench

demo: .venv/.demo
	mkdir -p out
	$(BIN)/policygraph learn deep-sea-treasure-v0 --steps 500 --seed 0 \
		--objectives treasure time --draw out/deep-sea-treasure.svg

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -n 2
	$(BIN)/pytest -n 2

bench: .venv/.bench .venv-gpi-ls/.bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e ".[test,deep,dask]"
	touch $@

.venv/.bench: .venv/.test
	$(BIN)/pip install --quiet --group peers
	$(BIN)/pip $(INSTALL_PEERS)
	touch $@

# GPI-LS needs cvxpy, which has no build for Python 3.15, so it runs as a subprocess from here.
.venv-gpi-ls/.bench: pyproject.toml
	$(GPI_LS_PYTHON) -m venv .venv-gpi-ls
	.venv-gpi-ls/bin/pip install --quiet --no-compile --group gpi-ls
	.venv-gpi-ls/bin/pip $(INSTALL_PEERS)
	touch $@
