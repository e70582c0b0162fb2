PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lab lint bench pictures notebooks site

demo: $(VENV)/.has-core ## Draw the sigmoid figure
	$(BIN)/microgrid demo

test: $(VENV)/.has-test
	$(BIN)/pytest -n auto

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

site: $(VENV)/.has-core ## Build the playground for a static host, in build/site
	$(BIN)/python site/build.py build/site

pictures: $(VENV)/.has-core ## Redraw the README's pictures
	$(BIN)/python docs/pictures/redraw.py

notebooks: $(VENV)/.has-notebooks ## Run the notebooks and store their outputs
	$(BIN)/python notebooks/refresh.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# .has-test installs the extra "test", and so on; .has-core installs none.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
