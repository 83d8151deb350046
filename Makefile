# Needs only Python 3.11+ and make. ARGS goes to the command: make serve ARGS="--port 9000".
PYTHON ?= python3
NEWEST_PYTHON ?= $(or $(FRAMEWELL_TEST_SERVERS),.servers)/bin/newest-python
BIN := .venv/bin
# uv installs in seconds, where it is at hand.
install = $(if $(shell uv --version 2>/dev/null),uv pip install -q -p $(1),$(1)/bin/python -m pip install -q --no-compile --disable-pip-version-check)

.PHONY: serve test test-long test-newest test-image lint lint-js format soak soak-network servers tools

serve: .venv/.service
	@exec $(BIN)/framewell serve $(ARGS)

# A file's tests stay in one process, so that they share its servers. Files go in order of their names:
# by their number of tests, the browsers' few long ones would run last, and alone.
PYTEST := -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test: tools
	$(BIN)/python $(PYTEST) -m 'not long' $(ARGS)

test-long: tools
	$(BIN)/python $(PYTEST) -m long $(ARGS)

# What a newer Python or PyAV can change. Left out are Ceph, for which Debian 12 has no module there, and
# tests that put the same calls through more servers, sizes and faults.
NEWEST_TESTS := tests/media tests/recording/test_pipes.py tests/sequences tests/sdk tests/cli tests/setup/test_install.py
NOT_ON_NEWEST := rados or localstack or git_url or 200_mb or test_flipped_bits.py or test_pack_delay.py or test_store_faults.py or _gc or (s3 and not frames_of_every_size)

test-newest: .venv/newest/.tools
	.venv/newest/bin/python $(PYTEST) -k 'not ($(NOT_ON_NEWEST))' $(NEWEST_TESTS) $(ARGS)

# Builds the image with no container engine, and runs it. Needs root, buildah, bubblewrap and debootstrap.
test-image: tools
	$(BIN)/python -m pytest -q tests/image $(ARGS)

lint: tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-js:
	cd clients/js && npm run lint && npm run typecheck

format: tools
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

soak: tools
	$(BIN)/python -m tests.faults.soak $(ARGS)

soak-network: tools
	$(BIN)/python -m tests.faults.network $(ARGS)
	$(BIN)/python -m tests.faults.network.fleet

# What the whole suite needs beyond Python. For Debian 12.
servers:
	PYTHON="$(PYTHON)" bash .ci/install

tools: .venv/.tools

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Framewell needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.service: pyproject.toml | .venv/.created
	@echo "Installing Framewell into .venv"
	@$(call install,.venv) -e .
	@touch $@

.venv/.tools: pyproject.toml | .venv/.created
	@echo "Installing Framewell and its test tools into .venv"
	@$(call install,.venv) -e '.[test,lint,bench]'
	@touch $@ .venv/.service

.venv/newest/.tools: pyproject.toml | .venv/.created
	@test -x "$$(command -v $(NEWEST_PYTHON))" || { echo "Run make servers, or name a Python: make test-newest NEWEST_PYTHON=python3.14"; exit 1; }
	$(NEWEST_PYTHON) -m venv --clear .venv/newest
	@$(call install,.venv/newest) -e '.[test]'
	@touch $@
