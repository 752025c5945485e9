# Each target sets up what it needs. `make train` and `make test` are all a fresh machine takes.
PYTHON ?= python3
ARGS ?= --env walker2d
WALK_SECONDS ?= 180
DEVICE ?= gpu
# Installed only if the environment has no torch. Its CPU build is far smaller: see the README.
TORCH ?= torch==2.13.0
TORCH_INDEX ?=
JOBS ?= 2
NEWEST_PYTHON ?= 3.13

BIN := .venv/bin
SF_BIN := .venv-sf/bin
SF_EXTRAS := .[test,sample-factory]
ROBOT_EXTRAS := .[playground,video]
NEWEST_BIN := .venv-newest/bin
PHYSICS_TESTS := tests/physics/test_envs.py \
	tests/physics/test_step.py::test_what_mjx_gets_wrong_is_right_in_our_step_and_named_in_its_own \
	tests/physics/test_step.py::test_with_the_same_contacts_our_solver_is_mjxs_to_rounding
PORTABLE_TESTS := tests/device/test_training.py tests/faults tests/cluster/test_processes.py \
	tests/cli/test_resume.py tests/runs/test_moved_run.py tests/learning/test_threads.py
HAS_TORCH := -c "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: train walk test test-sf test-newest test-arm test-arm-quick test-portable test-all \
	macos-check sweeps lint format wheel-check gpu-bundle gpu-check gpu-bundle-check

train: .venv/.ready
	$(BIN)/python -m sf_brax.train $(ARGS)

walk: .venv/.ready-robots
	$(BIN)/python -m sf_brax.train --env Go1JoystickFlatTerrain --train_for_seconds $(WALK_SECONDS)
	$(BIN)/python -m sf_brax.enjoy --env Go1JoystickFlatTerrain --command 0.5 0 0 \
		--eval_deterministic --save_video --video_frames 200

test: .venv/.ready-dev
	$(BIN)/python -m compileall -q sf_brax  # for the hundreds of processes that the tests start
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m "not slow and not arm" --durations=15

# Sample Factory holds NumPy, Gymnasium and JAX at older versions, so it has its own environment.
# That one is also held at MuJoCo 3, which no other would get.
test-sf: .venv-sf/.ready
	$(SF_BIN)/python -m pytest -n $(JOBS) $(wildcard tests/*/test_sample_factory.py) \
		tests/kernel/test_against_jax.py::test_primitives $(PHYSICS_TESTS) tests/robots \
		tests/envs/test_make_env.py::test_episodes_end_as_in_brax_and_start_afresh

# The newest releases that pyproject.toml allows, looked up each time. uv does that in seconds.
test-newest: export PYTHONDONTWRITEBYTECODE :=
test-newest: $(NEWEST_BIN)/uv
	$(NEWEST_BIN)/uv pip install --quiet --python $(NEWEST_BIN)/python --upgrade \
		--editable ".[onnx,playground,test,video]" build "jax>=0.12" "mujoco>=4.2"
	$(NEWEST_BIN)/uv pip freeze --quiet --python $(NEWEST_BIN)/python | grep -E '^(jax|mujoco|torch)=='
	$(NEWEST_BIN)/python -m pytest -n $(JOBS) --dist worksteal -m "not slow" \
		tests/envs tests/kernel tests/learning $(PHYSICS_TESTS)
	bash .ci/wheel-check $(NEWEST_BIN)/python

test-arm-quick: .venv/.ready-dev .venv-arm/.ready
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m "not slow" tests/arm

test-arm: .venv/.ready-dev .venv-arm/.ready-whole
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal tests/arm --durations=5

# As on macOS: each process loses Linux's own calls as it starts.
test-portable: .venv/.ready-dev
	PYTHONPATH="$(CURDIR)/tests/portable/site" $(BIN)/python -m pytest -n $(JOBS) --dist worksteal \
		-m "not slow" $(PORTABLE_TESTS)

macos-check: $(NEWEST_BIN)/uv
	bash .ci/macos-check $(NEWEST_BIN)/uv

test-all: test test-sf test-newest test-arm test-portable
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m "slow and not arm" --durations=15

sweeps: .venv/.ready-dev
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal benchmarks/sweeps

lint: .venv/.ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: .venv/.ready-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

wheel-check: .venv/.ready-dev
	bash .ci/wheel-check $(BIN)/python

gpu-bundle: .venv/.ready
	$(BIN)/python -m benchmarks.gpu_bundle

# In an unpacked bundle there is no environment to make: the node's own Python serves.
gpu-check: $(if $(wildcard kernels),,.venv/.ready-dev)
	$(if $(wildcard kernels),$(PYTHON),$(BIN)/python) -m benchmarks.gpu_check --device $(DEVICE)

gpu-bundle-check: .venv/.ready
	bash .ci/bundle-check $(BIN)/python

define environment
	test -x $(1)/python || \
		$(PYTHON) -m venv $$($(PYTHON) $(HAS_TORCH) && echo --system-site-packages) $(dir $(1))
	$(1)/python $(HAS_TORCH) || \
		$(1)/python $(PIP_INSTALL) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) "$(TORCH)"
	$(1)/python $(PIP_INSTALL) --editable "$(2)" $(3)
	touch $@
endef

.venv/.ready: pyproject.toml
	$(call environment,$(BIN),.)

.venv/.ready-robots: pyproject.toml
	$(call environment,$(BIN),$(ROBOT_EXTRAS))

.venv/.ready-dev: pyproject.toml
	$(call environment,$(BIN),.[dev])
	touch .venv/.ready .venv/.ready-robots

.venv-sf/.ready: pyproject.toml
	$(call environment,$(SF_BIN),$(SF_EXTRAS),"mujoco<4" "mujoco-mjx<4")

.venv-arm/.ready: .ci/install-arm | .venv/.ready-dev
	bash .ci/install-arm $(CURDIR)/$(BIN)/python
	touch $@

.venv-arm/.ready-whole: .ci/install-arm | .venv/.ready-dev
	bash .ci/install-arm $(CURDIR)/$(BIN)/python --whole
	touch $@ .venv-arm/.ready

$(NEWEST_BIN)/uv:
	python="$$(bash .ci/newest-python $(NEWEST_PYTHON))" && "$$python" -m venv $(dir $(NEWEST_BIN))
	$(NEWEST_BIN)/python $(PIP_INSTALL) uv
