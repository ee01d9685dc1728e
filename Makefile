BIN := .venv/bin
# uv finds the Python of .python-version, or fetches it. Where there is no uv, it is installed into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL = $(UV) pip install --quiet --python $(@D)

# uv compiles nothing as it installs, so with this set, as in many containers, each process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lerobot gl

demo: .venv/for-demo gl
	$(BIN)/ravla demo

test: .venv/for-tests gl
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest

test-lerobot: .venv-lerobot/for-tests
	OMP_NUM_THREADS=1 .venv-lerobot/bin/pytest $(shell find tests -name 'test_their_*.py' -o -name test_lerobot_robots.py)

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/made .venv-lerobot/made: .python-version | $(UV)
	$(UV) venv --quiet --clear $(@D)
	touch $@

.venv/for-demo: pyproject.toml .venv/made
	$(INSTALL) --editable '.[metaworld]'
	touch $@

.venv/for-tests: pyproject.toml .venv/made
	$(INSTALL) --editable '.[metaworld,libero,motion,zarr,dev]'
	$(INSTALL) --no-deps openpi-client  # it would pin NumPy 1
	touch $@ .venv/for-demo

# Not the lerobot extra, whose serial driver (rustypot) has no build for Python 3.14; the tests simulate the motors.
# Nor lerobot[pi], which caps transformers below what ravla needs.
.venv-lerobot/for-tests: pyproject.toml .venv-lerobot/made
	$(INSTALL) --editable . 'lerobot[dataset,pyzmq-dep]>=0.7.1' pytest
	touch $@

# MuJoCo draws off screen with EGL on Linux, and LIBERO imports OpenCV, which needs GLib.
# Without apt-get, ravla's own message says what to install.
gl:
	@if command -v apt-get >/dev/null && ! { dpkg -s libegl1 libgl1 libgl1-mesa-dri && dpkg -S libgthread-2.0.so.0; } >/dev/null 2>&1; then \
		echo "Installing Mesa, to render without a screen"; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -y -qq libegl1 libgl1 libgl1-mesa-dri libglib2.0-0 >/dev/null; \
	fi
