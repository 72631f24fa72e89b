# Each target installs what it needs first. Python packages are listed in pyproject.toml, all else in
# scripts/system-packages.txt.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PREFIX ?= /usr/local
export PYTHON VENV PREFIX DESTDIR EXTRAS
# Packages are installed without bytecode, and the tests start hundreds of processes: let the first one write it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: freeze help start test test-outside test-vm lint proto lock bench soak venv venv-dev install install-program uninstall
.NOTPARALLEL:

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

start: venv ## start the daemon, show a tour, and leave a mount and the avfs command
	@scripts/tour

# One process more than there are cores, because many tests wait for a daemon or a deadline.
test: lint ## lint, then run the tests; ARGS go to pytest
	@scripts/install-system-packages tests
	@scripts/build-typescript
	$(BIN)/pytest --numprocesses $$(($$(nproc) + 1)) --dist worksteal -m 'not outside and not alone' $(ARGS)

test-outside: venv-dev ## run avfs with other people's programs, at pinned versions; ARGS go to pytest
	@scripts/install-system-packages tests
	@scripts/install-system-packages outside
	@scripts/build-typescript
	$(BIN)/pytest --numprocesses $$(($$(nproc) + 1)) --dist worksteal -m 'outside and not alone' $(ARGS)
	$(if $(ARGS),,$(BIN)/pytest -m alone)
	$(if $(ARGS),,scripts/test-frameworks -k 'not (makers_suite and remote)' --numprocesses $$(($$(nproc) + 1)) --dist worksteal)
	$(if $(ARGS),,scripts/test-ray)

# Each part has a guest of its own, and two run at once.
test-vm: venv-dev ## run avfs in a Debian guest under QEMU; ARGS='-k nfs' picks a part
	@scripts/install-system-packages vm
	$(BIN)/python -m tests.vm.disks
	$(BIN)/pytest tests/vm --numprocesses 2 --dist loadfile --timeout 1800 --verbose $(ARGS)

lint: venv-dev ## check style, types, import rules and generated code
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/generate_protos.py --check

proto: venv-dev ## generate the code for the .proto files, and avfs.aio's twins of the SDK's methods
	$(BIN)/python scripts/generate_protos.py
	$(BIN)/python scripts/generate_twins.py

freeze: venv-dev ## add what is new to the compatibility baselines; see docs/compatibility.md
	@scripts/install-system-packages tests
	$(BIN)/python -m scripts.freeze $(ARGS)

# No header, because it would record this machine's settings. Pins that still fit are kept.
lock: $(BIN)/uv ## bring the locks in line with pyproject.toml; ARGS=--upgrade moves every pin
	$(BIN)/uv pip compile pyproject.toml --group dev --universal --python-version 3.11 --no-header --quiet \
		--output-file requirements.lock $(ARGS)
	$(BIN)/uv pip compile pyproject.toml --group frameworks --universal --python-version 3.11 --no-header --quiet \
		--no-annotate --output-file tests/outside/frameworks/requirements.lock $(ARGS)
	$(BIN)/uv pip compile pyproject.toml --group ray --universal --python-version 3.11 --no-header --quiet \
		--no-annotate --output-file tests/outside/ray_cluster/requirements.lock $(ARGS)

bench: venv-dev ## measure avfs beside its peers; ARGS=--help lists the groups
	@scripts/install-system-packages bench
	$(BIN)/python -m bench $(ARGS)

soak: venv-dev ## run the long tests, for about 20 minutes; ARGS=--help lists the parts
	@scripts/install-system-packages soak
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group soak
	$(BIN)/python -m tests.soak $(ARGS)

install: install-program ## install the command and the systemd units under DESTDIR and PREFIX (/usr/local)
	@scripts/install units

install-program:
	@scripts/install-system-packages run
	@scripts/install program

uninstall: ## remove what `install` put there; stores and configs stay
	@scripts/install remove

venv: ## install avfs into the checkout's virtual environment
	@scripts/install-system-packages run
	@scripts/install-python-packages run

venv-dev: venv ## also install the tools for development
	@scripts/install-python-packages dev

# Not by way of `venv`, which fails while the lock and pyproject.toml disagree.
$(BIN)/uv:
	@scripts/install-system-packages run
	@scripts/install-python-packages dev
