PYTHON ?= python3
BIN := .venv/bin
DATA ?= $(or $(BITFLEET_DATA),../shared/data)
TEST_MODEL := .venv/test-model/watch.bfm
# Each test takes one core, and the extra worker fills in while another waits.
WORKERS := $$(($$(getconf _NPROCESSORS_ONLN) + 1))

# The tests start Python hundreds of times, and without cached bytecode each start compiles the package.
unexport PYTHONDONTWRITEBYTECODE

# Each program or file that the tests need, and the Debian packages that bring it.
TOOLS := mosquitto:mosquitto mosquitto_sub:mosquitto-clients gcc:gcc g++:g++ \
	arm-none-eabi-gcc:gcc-arm-none-eabi,libnewlib-arm-none-eabi riscv64-unknown-elf-gcc:gcc-riscv64-unknown-elf \
	qemu-system-arm:qemu-system-arm avr-gcc:gcc-avr,avr-libc simavr:simavr systemd-analyze:systemd \
	arduino-builder:arduino-builder,arduino-core-avr cmake:cmake /usr/include/mosquitto.h:libmosquitto-dev \
	chromium:chromium,fonts-dejavu-core shellcheck:shellcheck openssl:openssl ip:iproute2 \
	pg_ctlcluster:postgresql qemu-aarch64-static:qemu-user-static

.PHONY: demo console test test-model check lint bench tools

demo: .venv/.demo
	$(BIN)/bitfleet demo

console: .venv/.demo
	$(BIN)/bitfleet demo --console

test: .venv/.test tools
	$(MAKE) --no-print-directory --jobs 2 lint test-model
	BITFLEET_TEST_BLOB=$(abspath $(TEST_MODEL)) $(BIN)/pytest -n $(WORKERS) --dist worksteal

# The long tests are collected first.
check: .venv/.test tools
	$(BIN)/pytest -m slow -n $(WORKERS) --maxschedchunk 1

# Training compiles most kernels. Here that takes the core that linting leaves idle, and no two workers repeat it.
test-model: .venv/.test
	rm -rf $(dir $(TEST_MODEL)) && mkdir $(dir $(TEST_MODEL))
	$(BIN)/bitfleet train bitfleet/demo/watch_demo.npz -o $(TEST_MODEL)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# aeon asks for an older numba than bitfleet's, but its MiniRocket runs on either.
bench: .venv/.bench tools
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps aeon
	$(BIN)/python -m benchmarks $(DATA)

tools:
	@scripts/install-tools $(TOOLS)

# pip would compile every module on one core, with the libraries' own tests. Like pip, this ignores a file that fails.
.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[$*]'
	$(BIN)/python -m compileall -qq -j 0 -x '/site-packages/.*/tests/' .venv/lib || true
	touch $@
