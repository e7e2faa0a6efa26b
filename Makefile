# Each target does its own set-up: system packages, .venv and the build. See docs/testing.md.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
export PATH := $(CURDIR)/$(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

sources = $(sort $(shell find $(1) -type f \( $(foreach suffix,$(2),-name '*.$(suffix)' -o) -false \)))
BUILD_INPUTS := setup.py pyproject.toml $(wildcard tools/*.py) $(call sources,include pyverbs,c h map pyx pxd pxi)
C_FILES := $(call sources,include tests benchmarks,c h)
CYTHON_FILES := $(call sources,include pyverbs,pyx pxd pxi)
NO_GUEST := 69

.PHONY: help setup build-packages demo test test-host test-guest lint bench
.NOTPARALLEL:

help:
	@echo 'make demo    run pyverbs ping, on a device of this machine or else on the software device'
	@echo 'make test    run every test; test-host and test-guest are its halves'
	@echo 'make lint    check style, types and stubs'
	@echo 'make bench   measure the binding beside C and other bindings'
	@echo 'make setup   only build, into .venv'

setup: $(INSTALLED)

build-packages:
	@tools/packages.sh build

$(INSTALLED): $(BUILD_INPUTS) | build-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

demo: setup
	@$(BIN)/pyverbs ping

test: test-host test-guest

test-host: setup
	@tools/packages.sh test bench
	$(BIN)/python -m pytest benchmarks -q --benchmark-disable
	$(BIN)/python -m pytest -p no:benchmark tests

# Collecting here first caches the bytecode, which takes the guest a minute or more to compile.
test-guest: setup
	@tools/packages.sh test guest
	@$(BIN)/python -m pytest -p no:benchmark tests --collect-only >/dev/null || true
	@tests/guest/run 'python -m pytest -p no:benchmark tests --device rxe0 -m device'; status=$$?; \
	if [ $$status = $(NO_GUEST) ] && [ -z "$$CI" ]; then \
		echo 'The tests on soft-RoCE were NOT run, because no guest can be booted here.'; \
	else \
		exit $$status; \
	fi

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@echo cython-lint; $(BIN)/cython-lint $(CYTHON_FILES)
	@echo $(CC) -Wall -Wextra -Werror; \
	python_headers=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))'); \
	for file in $(C_FILES); do \
		echo "#include \"$$file\"" | $(CC) -O2 -D_GNU_SOURCE -Wall -Wextra -Werror \
			-isystem "$$python_headers" -Ipyverbs/shm -x c -c -o /dev/null - || exit; \
	done
	$(BIN)/python tools/build_shm.py --out build/lint -- -Werror
	$(BIN)/mypy --strict pyverbs tools setup.py
	$(BIN)/python -m mypy.stubtest pyverbs._core.verbs --allowlist tools/stubtest-allowlist.txt --ignore-unused-allowlist

bench: setup
	@tools/packages.sh bench
	$(BIN)/python -m pytest benchmarks -q
