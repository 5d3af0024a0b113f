PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install test test-faults lint demo models results

install: $(INSTALLED)

# Torch's idle threads would spin on the other worker's core.
test: $(INSTALLED)
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

test-faults: $(INSTALLED)
	$(BIN)/pytest -m faults tests/fleet

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(INSTALLED)
	$(BIN)/rfwarden demo

models: $(INSTALLED)
	$(BIN)/rfwarden rebuild --out src/rfwarden/model/bundled
	mv src/rfwarden/model/bundled/quick_look.safetensors src/rfwarden/scan/

results: $(INSTALLED)
	$(BIN)/python -m rfwarden.bench.report docs/results.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e '.[train,fleet,live,hdf5,dev]'
	touch $@
