PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
JOBS   ?= 8
PYTEST := $(BIN)/pytest -q
SPREAD := --dist load --maxschedchunk 1
RUN    := exec env PYTHONPATH=deploy:tests $(BIN)/python
PIP    := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt

VERSIONS ?= 1.6.3 1.9.7
MINUTES  ?= 20
FUZZ_FOR ?= 120

IMAGE   ?= volward:$(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
BUILDER ?= $(shell command -v docker || command -v buildah)

.PHONY: demo sandbox guest test quick lint bench soak fuzz image
.PHONY: test-faults test-guards test-browser test-forge test-guest test-upgrade test-versions test-plugin

demo: $(VENV)/.sandbox
	@$(RUN) -m sandbox demo

sandbox: $(VENV)/.sandbox
	@$(RUN) -m sandbox up

guest: $(VENV)/.test
	@$(RUN) -m guest

# Compiled first, or with PYTHONDONTWRITEBYTECODE each process of volward would do that anew.
test: lint
	@$(RUN) -m sandbox.programs
	@$(RUN) -m sandbox.postgresql
	@$(RUN) -m sandbox.etcd
	@$(RUN) -m sandbox.stores
	$(BIN)/python -m compileall -q operator deploy/sandbox tests/support
	$(PYTEST) $(SPREAD) -n $(JOBS) --timeout 420

quick: lint
	$(PYTEST) $(SPREAD) -n 2 -m 'not (agents or guest or long or programs)'

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-faults: $(VENV)/.test
	FAULTS=all $(PYTEST) $(SPREAD) -n 3 tests/agents/test_*_faults.py \
	  tests/agents/test_postgres_points.py \
	  tests/model/test_planner_properties.py tests/model/test_rename_properties.py \
	  tests/model/test_change_properties.py tests/model/test_plan_cache_key.py

test-guards: $(VENV)/.test
	@$(RUN) tests/guards.py

test-browser: $(VENV)/.test
	$(PYTEST) -m browser

test-forge: $(VENV)/.test
	$(PYTEST) -m forge

test-guest: $(VENV)/.test
	$(BIN)/pytest -v -s -m guest tests/guest $(if $(CASE),-k '$(CASE)')

test-upgrade: $(VENV)/.test
	$(PYTEST) -m upgrade

test-versions: $(VENV)/.test
	for version in $(VERSIONS); do \
	  NOMAD_VERSION=$$version $(PYTEST) $(SPREAD) -n $(JOBS) \
	    -m 'agents and not browser and not forge and not plugin and not upgrade' || exit; \
	done

test-plugin: $(VENV)/.test
	$(if $(CSI_SOCKET),,$(error Name the controller's socket: make test-plugin CSI_SOCKET=/run/csi.sock))
	$(BIN)/pytest -v -m plugin tests/agents/test_plugin.py

bench: $(VENV)/.test
	@$(RUN) -m bench $(PARTS)

soak: $(VENV)/.test
	@$(RUN) tests/soak.py $(MINUTES) $(SEED)

fuzz: $(VENV)/.test
	$(PIP) atheris
	mkdir -p $(VENV)/corpus
	$(RUN) tests/fuzz.py -max_total_time=$(FUZZ_FOR) -timeout=5 $(VENV)/corpus tests/syntax manifests/shop

image:
	$(if $(BUILDER),,$(error Install docker or buildah, or name another: make image BUILDER=podman))
	$(BUILDER) build $(BUILD_FLAGS) -f deploy/Dockerfile -t $(IMAGE) .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.sandbox: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[sandbox]'
	@touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[sandbox,test]'
	@touch $@ $(VENV)/.sandbox
