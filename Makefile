# A new environment is made from the first of these that is supported. `make clean install PYTHON=...` names another.
PYTHON = python3 python3.13 python3.12 python3.11
JOBS = 4
SUPPORTED := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null
RUN := .venv/bin/python
# An environment holds this folder's path, so a moved or copied one is made again, as is one that does not run.
INSTALLED := .venv/.installed-$(firstword $(shell pwd -P | cat - pyproject.toml | cksum))

.PHONY: install install-integrations compile demo test test-integrations test-frameworks test-slow lint bench clean

install: $(INSTALLED)

$(INSTALLED):
	@$(RUN) $(SUPPORTED) && grep -qsF "$$(cd .venv && pwd -P)" .venv/bin/activate && exit; \
	for python in $(PYTHON); do "$$python" $(SUPPORTED) && exec "$$python" -m venv --clear .venv; done; \
	echo "hone_ray needs Python 3.11 to 3.13, and none of these is one: $(PYTHON)." >&2; \
	echo "Install one, or name it: make PYTHON=/path/to/python $(MAKECMDGOALS)" >&2; exit 1
	@echo "Installing hone_ray and its dependencies in .venv, which takes a few minutes once."
	@rm -f .venv/.installed*
	@$(RUN) -m pip --version >/dev/null 2>&1 || $(RUN) -m ensurepip
	$(RUN) -m pip install --quiet --editable ".[dev]"
	@touch $@

.venv/.peers: $(INSTALLED)
	$(RUN) -m pip install --quiet --editable ".[bench]"
	@touch $@

install-integrations: .venv/.integrations .venv/ray-oldest .venv/ray-first-with-tokens

# Older Rays, which tests put first on the path. They share the environment's other libraries.
.venv/ray-oldest: RAY = "ray==2.40.0; python_version < '3.13'" "ray==2.45.0; python_version >= '3.13'"
.venv/ray-first-with-tokens: RAY = "ray==2.52.0; platform_machine != 'x86_64' or sys_platform != 'darwin'"
.venv/ray-oldest .venv/ray-first-with-tokens: | $(INSTALLED)
	$(RUN) -m pip install --quiet --no-deps --no-compile --upgrade --target $@.part/site-packages $(RAY)
	@mkdir -p $@.part && mv $@.part $@

.venv/.integrations: $(INSTALLED)
	$(RUN) -m pip install --quiet --editable ".[integrations]"
	@touch $@

demo: compile
	$(RUN) examples/train_a_network.py

# Tests start hundreds of processes. Where Python may write no bytecode, each would compile the package again.
compile: install
	@$(RUN) -m compileall -q hone_ray benchmarks

test: compile
	$(RUN) -m pytest --numprocesses $(JOBS) --dist loadfile -m "not slow"

# The first of these mostly waits for servers, so the two share the cores.
test-integrations: compile install-integrations
	@$(MAKE) --jobs 2 test-frameworks test-slow

# In the order of their names, the slowest files start early.
test-frameworks:
	$(RUN) -m pytest tests/integrations --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow:
	$(RUN) -m pytest --numprocesses 2 --dist loadfile -m slow

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/.peers .venv/.integrations
	$(RUN) -m compileall -q hone_ray benchmarks
	$(RUN) -m benchmarks $(ONLY)

clean:
	rm -rf .venv
