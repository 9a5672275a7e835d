# The demo, the tests and the linters. None of these targets needs PGXS to be installed first, and
# none installs the extension: each builds in a cache and runs throwaway servers.
#
#   PG_CONFIG=path    the PostgreSQL to use; `make pg-config-18` fetches one and prints its path
#   DECODER=native    the decoder under test; by default both for test and test-all, else wal2json
#   SANITIZE=1        run the extension under AddressSanitizer and UBSan, with its assertions on
#   PYTEST_ARGS=...   for the end-to-end tests, with paths relative to test/
#   WORKERS=n         how many end-to-end tests run at once; 0 runs them in pytest's own process
#   ARGS=, QUICK=1    for bench, compare and chaos

TEST_DIR := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
TOP_DIR := $(abspath $(TEST_DIR)/..)
PG_CONFIG ?= pg_config
PGLSN_KAFKA_CACHE ?= $(HOME)/.cache/pglsn_kafka
WORKERS ?= 4

VENV_BIN = $(PGLSN_KAFKA_CACHE)/venv/bin
TEST_ENV = PG_CONFIG='$(PG_CONFIG)' PYTHONPATH='$(TEST_DIR)' QUICK='$(QUICK)'
TEST_PYTHON = $(TEST_ENV) $(VENV_BIN)/python
C_SOURCES = $(shell find $(TOP_DIR)/src $(TEST_DIR) -name '*.[ch]')
SHELL_SCRIPTS = $(TOP_DIR)/.ci/run $(shell find $(TEST_DIR) $(TOP_DIR)/packaging -name '*.sh')

# Including this file must not change what a bare `make` does.
OUTER_DEFAULT_GOAL := $(.DEFAULT_GOAL)

.PHONY: demo up down test test-all build regress unit e2e bench compare chaos fuzz lint format

setup-%:
	@$(TEST_ENV) $(TEST_DIR)/setup.sh $*

pg-config-cassert:
	@$(TEST_ENV) $(TEST_DIR)/setup.sh cassert >&2
	@$(TEST_PYTHON) -m harness.cassert

pg-config-%:
	@$(TEST_ENV) $(TEST_DIR)/setup.sh demo >&2
	@$(TEST_PYTHON) -m harness.conda $*

demo up down: setup-demo
	@$(TEST_PYTHON) $(TEST_DIR)/demo.py $@

# e2e/selection.py says which tests each suite has, and with which decoder.
test: SUITE = --suite=quick
test-all: SUITE = --suite=all
test test-all: regress unit e2e

build regress: setup-demo
	@$(TEST_PYTHON) -m harness.pgxs $@

unit: setup-demo
	$(MAKE) -j$(shell nproc) -C $(TEST_DIR)/unit PG_CONFIG='$(PG_CONFIG)'

e2e: setup-test
	@cd $(TEST_DIR) && $(TEST_PYTHON) -m pytest -n $(WORKERS) --dist loadgroup $(SUITE) $(PYTEST_ARGS)

compare: setup-compare
bench chaos: setup-demo
bench compare chaos:
	@$(TEST_PYTHON) -m $@ $(ARGS)

fuzz: setup-fuzz
	$(MAKE) -C $(TEST_DIR)/fuzz PG_CONFIG='$(PG_CONFIG)'

lint: setup-lint
	@echo clang-format && clang-format --dry-run --Werror $(C_SOURCES)
	cppcheck --quiet --error-exitcode=1 --inline-suppr --std=c11 \
		--enable=warning,performance,portability --include=$(TEST_DIR)/cppcheck.h \
		-I $(TOP_DIR)/src $(TOP_DIR)/src $(TEST_DIR)
	cd $(TEST_DIR) && $(VENV_BIN)/ruff check && $(VENV_BIN)/ruff format --check
	cd $(TEST_DIR) && $(VENV_BIN)/mypy
	shellcheck $(SHELL_SCRIPTS)
	cd $(TEST_DIR) && $(VENV_BIN)/pytest -q test_layout.py test_manual.py test_problem_codes.py && $(VENV_BIN)/python -m layout

format: setup-lint
	@clang-format -i $(C_SOURCES)
	cd $(TEST_DIR) && $(VENV_BIN)/ruff check --fix-only --quiet && $(VENV_BIN)/ruff format

-include $(TEST_DIR)/package.mk

.DEFAULT_GOAL := $(OUTER_DEFAULT_GOAL)
