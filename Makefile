PYTHON ?= python3
BIN := .venv/bin
DATA ?= $(or $(BITFLEET_DATA),../shared/data)

# Each program or file that the tests need, and the Debian packages that bring it.
TOOLS := mosquitto:mosquitto mosquitto_sub:mosquitto-clients gcc:gcc g++:g++ \
	arm-none-eabi-gcc:gcc-arm-none-eabi,libnewlib-arm-none-eabi riscv64-unknown-elf-gcc:gcc-riscv64-unknown-elf \
	qemu-system-arm:qemu-system-arm avr-gcc:gcc-avr,avr-libc simavr:simavr systemd-analyze:systemd \
	arduino-builder:arduino-builder,arduino-core-avr cmake:cmake /usr/include/mosquitto.h:libmosquitto-dev \
	chromium:chromium,fonts-dejavu-core shellcheck:shellcheck openssl:openssl ip:iproute2 \
	pg_ctlcluster:postgresql qemu-aarch64-static:qemu-user-static

.PHONY: demo console test check lint bench tools

demo: .venv/.demo
	$(BIN)/bitfleet demo

console: .venv/.demo
	$(BIN)/bitfleet demo --console

test: lint tools
	$(BIN)/pytest -n auto --dist worksteal

# Each test takes one core, and the extra worker fills in while another waits. The long tests are collected first.
check: .venv/.test tools
	$(BIN)/pytest -m slow -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --maxschedchunk 1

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
