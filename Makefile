# Each target does its own set-up: system packages, .venv and the build. See docs/internals/testing.md.

PYTHON ?= python3
WHEEL_PYTHONS ?= 3.10 3.11 3.12 3.13 3.14 3.14t 3.15
RDMA_CORES ?= 28.9 65
FUZZ_SECONDS ?= 600
BIN := .venv/bin
INSTALLED := .venv/installed
QUICK_BUILD := .venv/quick-build
ENGINES := build/engines/installed
TEST_GROUPS := test mad guest bench
SDIST = $$(echo $(CURDIR)/dist/*.tar.gz)
export PATH := $(CURDIR)/$(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

sources = $(sort $(shell find $(1) -type f \( $(foreach suffix,$(2),-name '*.$(suffix)' -o) -false \)))
BUILD_INPUTS := setup.py pyproject.toml $(wildcard tools/*.py) $(call sources,include pyverbs,c h map pyx pxd pxi)
C_FILES := $(call sources,pyverbs/_core pyverbs/connection pyverbs/include tests benchmarks fuzz,c h)
CYTHON_FILES := $(call sources,include pyverbs docs,pyx pxd pxi)
DATA_PATH_TESTS := tests/core/datapath/test_accounting.py tests/core/requests/test_awaited.py
# What iWARP bears on most: connecting, ordering, completions, and the layers above them.
IWARP_TESTS := tests/core/cm tests/core/providers tests/core/requests tests/core/datapath \
	tests/core/completion \
	tests/connection/test_messages.py tests/connection/test_one_sided.py tests/dat/test_transfers.py \
	tests/dat/test_connections.py tests/cli/ping
EFA_TESTS := $(addprefix tests/core/providers/test_,srd.py efadv.py vendor_safety.py)
PYTEST := $(BIN)/python -m pytest -p no:benchmark

# Follows a command whose status 69 means that this machine cannot do it. In CI that is a failure.
or_say = ; status=$$?; if [ $$status = 69 ] && [ -z "$$CI" ]; then echo '$(1)'; else exit $$status; fi

.PHONY: help setup build-packages test-packages demo test test-host test-guest test-sanitized test-free-threaded
.PHONY: test-guest-examples test-mlx5 test-iwarp test-iwarp-all test-all test-aarch64 test-installed test-rdma-core
.PHONY: lint bench sdist wheels test-wheels soak fuzz coverage docs

help:
	@echo 'make demo      run pyverbs ping, on a device of this machine or else on the software device'
	@echo 'make test      run every test; docs/internals/testing.md lists its parts'
	@echo 'make test-all  also run what is too slow for each change, such as test-rdma-core'
	@echo 'make lint      check style, types and stubs'
	@echo 'make bench     measure the binding beside C and other bindings'
	@echo 'make wheels    build the sdist and wheels in dist/; test-wheels also installs each'
	@echo 'make soak      run the random and stress tests at full length'
	@echo 'make fuzz      fuzz each parser of what a peer sends'
	@echo 'make coverage  measure the lines that the tests run'
	@echo 'make docs      build the manual and the API reference, in build/site'
	@echo 'make setup     only build, into .venv'

setup: $(INSTALLED)

build-packages:
	@tools/packages.sh build $(GROUPS)

$(BIN)/pip: | build-packages
	$(PYTHON) -m venv .venv

$(INSTALLED): $(BUILD_INPUTS) | build-packages $(BIN)/pip
	@tools/build.sh '.[dev]'
	@touch $@ $(QUICK_BUILD)

# Lightly optimised, and without the development tools. Every other target replaces it with the full build.
$(QUICK_BUILD): $(BUILD_INPUTS) | build-packages $(BIN)/pip
	@rm -f $(INSTALLED)
	@CFLAGS='-Og -g0' tools/build.sh .
	@touch $@

demo: $(QUICK_BUILD)
	@$(BIN)/pyverbs ping
	@test -e $(INSTALLED) || echo 'These figures are from a quick build. `make setup demo` shows those of the optimised one.'

test: test-guest test-iwarp test-host test-integrations test-mlx5 test-efa test-installed test-sanitized test-free-threaded

test-all: test test-guest-examples test-guest-dask test-aarch64 test-pytorch test-rdma-core test-iwarp-all test-efa-all

.PHONY: test-pytorch
test-pytorch: setup
	$(BIN)/pip install --quiet --disable-pip-version-check torch
	$(PYTEST) tests/connection/test_pytorch.py tests/transfer/test_regions.py -q

# Asked for before the build too, so that a user without root learns at once of all that is missing.
test-packages: GROUPS := $(TEST_GROUPS)
test-packages: setup
	@tools/packages.sh $(TEST_GROUPS)

test-host: test-packages
	$(BIN)/python -m pytest benchmarks -q --benchmark-disable --ignore benchmarks/test_integrations.py
	$(PYTEST) tests -q

# Not in .venv, so that the other tests and the type checker show that they do without Ray, Dask and PyTorch.
$(ENGINES): tests/integrations/requirements.txt | setup
	@rm -rf $(@D)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --target $(@D) --requirement $<
	@touch $@

.PHONY: test-integrations test-guest-dask
test-integrations: test-packages $(ENGINES)
	@tests/integrations/run $(BIN)/python -m pytest -q --benchmark-disable tests/integrations benchmarks/test_integrations.py \
	$(call or_say,The tests of Ray and Dask were NOT run: no network namespace can be made here.)

test-guest-dask: test-packages $(ENGINES)
	tests/integrations/run-in-guest

test-mlx5: test-packages
	MOCK_LINK=ib tests/emulators/mlx5/run $(PYTEST) tests -q --device mlx5_0 -m device
	MOCK_LINK=eth tests/emulators/mlx5/run $(PYTEST) tests -q --device mlx5_0 -m device

# The system's libefa may have no RDMA write, so it gets an adapter without, and the tests that are written for either.
.PHONY: test-efa test-efa-all
test-efa: test-packages
	MOCK_LACKS=write,channels tests/emulators/efa/run $(PYTEST) $(EFA_TESTS) -q --device efa_0 -m device
	@MOCK_RDMA_CORE=65 tests/emulators/efa/run $(PYTEST) tests -q --device efa_0 -m device \
	$(call or_say,The tests on EFA with RDMA write were NOT run.)

test-efa-all: test-packages
	tests/emulators/efa/run $(PYTEST) $(EFA_TESTS) -q --device efa_0 -m device
	for setting in MOCK_SEED=0 MOCK_SEED=2 MOCK_LACKS=channels; do \
		env MOCK_RDMA_CORE=65 $$setting tests/emulators/efa/run $(PYTEST) tests -q --device efa_0 -m device || exit; \
	done

# Collecting here first caches the bytecode, which takes the guest a minute or more to compile.
test-guest: test-packages
	@$(BIN)/python -m compileall -q pyverbs; $(PYTEST) tests --collect-only >/dev/null || true
	@tests/guest/run --timeout 1800 \
		'python -m pytest -p no:benchmark tests -q --device rxe0 -m device --ignore tests/test_docs.py' \
	$(call or_say,The tests on soft-RoCE were NOT run: no guest can be booted here.)

# Each example starts an interpreter, which is slow in the guest.
test-guest-examples: test-packages
	tests/guest/run --timeout 1800 'python -m pytest -p no:benchmark tests/test_docs.py -q --device rxe0 -m device'

# The oldest and the newest rdma-core that we claim. The doctor shows that it is the one in use.
test-rdma-core: test-packages
	@$(BIN)/python -m compileall -q pyverbs; $(PYTEST) tests --collect-only >/dev/null || true
	@(for version in $(RDMA_CORES); do \
		prefix=$$(tools/conda.sh rdma-core=$$version) || exit; \
		tests/guest/run --timeout 1800 "export LIBRDMAVERBS_DRIVER_PATH=$$prefix/lib; \
			pyverbs doctor | grep 'libibverbs is $$prefix' && pyverbs ping --count 20 --timeout 60 && \
			python -m pytest -p no:benchmark -q --device rxe0 tests/core tests/connection tests/extensions" || exit; \
	done) $(call or_say,The tests over other releases of rdma-core were NOT run.)

test-installed: sdist test-packages
	CFLAGS=-O0 ALSO=mypy tools/installed.sh $(PYTHON) $(SDIST) benchmarks tests --device shm0 -k 'benchmarks or queues' -- \
		tests/installed/test_first_transfer.py tests/installed/in_an_editor.py

# On the older kernel, whose driver says less.
test-iwarp: test-packages
	@$(BIN)/python -m compileall -q pyverbs; $(PYTEST) $(IWARP_TESTS) --collect-only >/dev/null || true
	@tests/guest/run --driver siw --kernel 6.1 --timeout 1200 \
		'python -m pytest -p no:benchmark -q --device siw0 -m device $(IWARP_TESTS)' \
	$(call or_say,The tests on soft-iWARP were NOT run: no guest can be booted here.)

test-iwarp-all: test-packages
	@$(BIN)/python -m compileall -q pyverbs; $(PYTEST) tests --collect-only >/dev/null || true
	for kernel in 6.1 6.12; do \
		tests/guest/run --driver siw --kernel $$kernel --timeout 3000 \
			'python -m pytest -p no:benchmark tests -q --device siw0 -m device' || exit; \
	done

CONNECTION_TESTS := $(addprefix tests/connection/test_,threads.py buffers.py messages.py aio.py)

test-sanitized: sdist test-packages
	CFLAGS='-O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all' \
	RUN_WITH="LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) PYTHONMALLOC=malloc \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1" \
	tools/installed.sh $(BIN)/python $(SDIST) \
		--device shm0 tests/soak/test_machine.py tests/soak/test_threads.py $(DATA_PATH_TESTS) \
		$(CONNECTION_TESTS) $(SOAK) -- \
		tests/emulators/mlx5/run --device mlx5_0 tests/soak/test_machine.py $(DATA_PATH_TESTS) \
		tests/core/queues/test_tags.py tests/core/providers/test_dc.py -- \
		tests/emulators/efa/run --device efa_0 tests/core/providers/test_srd.py

test-aarch64: sdist
	@tools/packages.sh aarch64
	tools/aarch64.sh $(SDIST) tests/shm/test_cases.py tests/shm/test_lost_memory.py tests/installed tests/core

test-free-threaded test-wheels: export ALSO := cython setuptools
test-free-threaded: sdist
	python=$$(tools/python.sh 3.14t) && CFLAGS=-O0 tools/installed.sh $$python $(SDIST) \
		tests/installed tests/soak/big_lock.py tests/soak/test_machine.py tests/soak/test_threads.py \
		$(DATA_PATH_TESTS) $(CONNECTION_TESTS) $(SOAK) \
	$(call or_say,The tests on free-threaded Python were NOT run.)

soak: SOAK := --soak --timeout 86400 -rP
soak: test-sanitized test-free-threaded
	$(PYTEST) tests/soak/test_cycles.py $(SOAK)

fuzz: setup
	@tools/packages.sh fuzz
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	for target in $$($(BIN)/python -c 'import fuzz; print(*fuzz.TARGETS)'); do \
		$(BIN)/python -m fuzz $$target --seconds $(FUZZ_SECONDS) || exit; \
	done
	fuzz/rings.sh $(FUZZ_SECONDS)

coverage: test-packages
	tools/coverage.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@echo cython-lint; $(BIN)/cython-lint $(CYTHON_FILES)
	@echo $(CC) -Wall -Wextra -Werror; \
	python_headers=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))'); \
	for file in $(C_FILES); do \
		echo "#include \"$$file\"" | $(CC) -O2 -D_GNU_SOURCE -Wall -Wextra -Werror \
			-isystem "$$python_headers" -Ipyverbs/_core -Ipyverbs/include -Ipyverbs/shm -x c -c -o /dev/null - || exit; \
	done
	$(BIN)/python tools/build_shm.py --out build/lint -- -Werror
	$(BIN)/lint-imports --no-cache
	@# import-linter reads only .py files.
	! grep -rnE '(from|import) pyverbs\.(cli|connection|aio|dat|extensions|integrations|mad|rdmav|transfer)' pyverbs/_core --include='*.py[xi]'
	$(BIN)/mypy --strict pyverbs pytest_pyverbs tools setup.py docs/examples
	$(BIN)/python -m mypy.stubtest pyverbs._core.verbs pyverbs.connection.datapath.native \
		--allowlist tools/stubtest-allowlist.txt --ignore-unused-allowlist

bench: setup $(ENGINES)
	@tools/packages.sh test mad bench
	test -d build/nixl || $(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target build/nixl nixl-cu12 || true
	$(BIN)/python -m pytest benchmarks -q

# The API reference is read from the package as it is installed, where the stubs have their docstrings.
docs: setup
	rm -rf build/documented
	$(BIN)/python setup.py --quiet build_py --build-lib build/documented
	$(BIN)/zensical build --clean --strict
	$(PYTEST) tests/built_site.py -q
	@echo 'To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site'

sdist: setup
	@rm -f dist/*.tar.gz
	$(BIN)/python -m build --sdist --no-isolation >/dev/null

wheels: sdist
	tools/wheels.sh $(SDIST) $(WHEEL_PYTHONS)

test-wheels: wheels
	for version in $(WHEEL_PYTHONS); do \
		tools/installed.sh $$(tools/python.sh $$version) dist/*-cp$$(echo $$version | tr -d .)-manylinux*.whl \
			tests/installed tests/core -k 'not missing_header' || exit; \
	done
	for package in $(SDIST) git+file://$(CURDIR); do \
		ALSO="$$ALSO mypy" tools/installed.sh $(PYTHON) $$package tests/installed/*.py || exit; \
	done
