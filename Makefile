PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lab lint bench docs pictures notebooks site

demo: $(VENV)/.has-core ## Draw the sigmoid figure
	$(BIN)/microgrid demo

# Many tests start Python, which is slow without bytecode. Each core has a worker, so needs no more threads.
test: $(VENV)/.has-test
	$(BIN)/python -m compileall -q microgrid
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

lab: $(VENV)/.has-notebooks ## Open the course in JupyterLab
	$(BIN)/jupyter lab --allow-root --config=notebooks/lab/config.py

lint: $(VENV)/.has-dev $(VENV)/.has-jit
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench ## Each benchmark gets a new process, free of the others' imports
	for name in $(or $(ONLY),engine transformer recording checking pictures stepping sheets training tapes compiling playground); do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/$$name.py || exit; \
	done

docs: $(VENV)/.has-docs ## Build the manual, in build/site/manual
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env -d build/doctrees docs build/site/manual

site: docs ## Build the playground beside the manual, for a static host, in build/site
	$(BIN)/python site/build.py build/site

pictures: $(VENV)/.has-test $(VENV)/.has-dev $(VENV)/.has-torch ## Redraw the manual's pictures; needs Chromium
	$(BIN)/python docs/redraw.py

notebooks: $(VENV)/.has-notebooks $(VENV)/.has-torch ## Run the notebooks and store their outputs
	$(BIN)/python notebooks/refresh.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# .has-test installs the extra "test", and so on; .has-core installs none.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
