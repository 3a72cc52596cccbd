PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
JOBS   ?= 4
PYTEST := $(BIN)/pytest -q
RUN    := PYTHONPATH=deploy:tests $(BIN)/python

.PHONY: demo sandbox test quick lint

demo: $(VENV)/.sandbox
	@$(RUN) -m sandbox demo

sandbox: $(VENV)/.sandbox
	@$(RUN) -m sandbox up

test: lint
	$(PYTEST) -n $(JOBS) --dist worksteal

quick: lint
	$(PYTEST) -n 2 -m 'not agents'

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.sandbox: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[sandbox]'
	@touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[sandbox,test]'
	@touch $@ $(VENV)/.sandbox
