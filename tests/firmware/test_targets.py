"""The runtime, cross-compiled and run on emulated microcontrollers."""

import json
import os
import pty
import re
import subprocess
import tty
from dataclasses import replace

import numpy as np
import pytest
from brokers import wait_until
from c_scripts import (
    HERE,
    RUNTIME,
    STRICT,
    Script,
    any_model,
    check_model,
    python_frame,
    run,
    started,
    with_codebook,
)
from elftools.elf.elffile import ELFFile
from models import random_model, random_samples
from sketches import build_for_uno
from version_2 import random_filters, version_2_model, with_hop

from benchmarks.c_runtime import runtime_objects
from benchmarks.cortex import M0, SPARE, Cortex, flash_bytes, link, link_model, m0_objects, profile
from benchmarks.updating import UPDATING, added_sizes
from bitfleet._edge.blob import image, load
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.inference.blocks import FeatureConfig, Octaves, Statistics
from bitfleet._edge.link.envelope import wrap
from bitfleet._edge.link.frames import FrameKind
from bitfleet._firmware_sim.export import STACK_BYTES
from bitfleet.launch import running_gateway

ANSWERS = SPARE + (1 << 23)


@pytest.fixture(scope="module")
def cortex(need, tmp_path_factory):
    need("arm-none-eabi-gcc")
    flags = *STRICT, f"-I{RUNTIME}", "-DHEAP_BYTES=1000000"
    return Cortex(
        link([*m0_objects(), HERE / "driver.c"], tmp_path_factory.mktemp("m0") / "driver.elf", ["drive"], *flags)
    )


@pytest.fixture
def m0(cortex):
    def drive(script):
        cortex.cpu.mem_write(SPARE, script)
        return cortex.cpu.mem_read(ANSWERS, cortex.call("drive", SPARE, ANSWERS))

    return drive


def test_generated_models_match_python_on_a_cortex_m0(m0):
    script = Script()
    for seed in range(21):
        check_model(script, any_model(seed), seed, count=2, extremes=slice(seed % 2, None, 2))
    for seed in range(16):
        check_model(script, version_2_model(seed), seed, count=2, extremes=slice(seed % 2, None, 2))
    script.check(m0)


def test_every_test_window_of_the_demo_data_matches_python_on_a_cortex_m0(m0, demo_blob, demo_data):
    model, data = load(demo_blob), np.load(demo_data)
    signal, counts = model.encoder.signal, data["X_test"]
    script = Script().open(model, offset=1, sensors=sensors_for(signal, np.ravel(data["scale"]), ()))
    script.push(counts, *signal.quantise(counts * data["scale"])).check(m0)


def test_the_demo_model_needs_8_kib_of_m0_code_besides_its_projections_and_check(need, demo_blob, tmp_path):
    need("arm-none-eabi-gcc")
    model = load(demo_blob)
    bare = replace(model, encoder=replace(model.encoder, projections=None, sensor_check=None), exemplars=None)
    whole, rest = (
        flash_bytes(link_model(each, tmp_path / name)) - len(image(each)) for name, each in (("a", model), ("b", bare))
    )
    assert rest <= 8 * 1024
    assert whole - rest <= 1600


def test_a_program_holds_the_code_of_its_models_blocks_and_of_no_others(need, tmp_path):
    need("arm-none-eabi-gcc")
    for model in random_model(), *map(version_2_model, range(4)):
        symbols, config = Cortex(link_model(model, tmp_path)).symbols, model.encoder.front_end.config
        assert ("bf_measure_check" in symbols) == (model.encoder.sensor_check is not None)
        assert ("bf_encode_projected" in symbols) == (model.encoder.projections is not None)
        assert {name for name in symbols if name.startswith("bf_measure_")} - {"bf_measure_check"} == {
            each.c_function for each in config.blocks if each.names
        }
        assert sum(name.startswith("bf_collect_") for name in symbols) == 1
        assert not {"bf_convert", "bf_save", "bf_copy", "m_firmware"} & set(symbols)


def test_updating_adds_at_most_2_kib_of_m0_code_to_bf_load_and_128_bytes_of_ram(need):
    need("arm-none-eabi-gcc")
    (added,) = added_sizes(UPDATING)
    assert 0 < added.code <= 2048
    assert 0 < added.ram <= 128


def test_no_call_takes_more_stack_than_inspect_states(cortex):
    depths = []
    for seed in range(21):
        cortex.cpu.mem_write(SPARE, blob := image((any_model if seed % 3 else version_2_model)(seed, windows=[16])))
        assert cortex.call("bf_load", ANSWERS, SPARE, len(blob)) == 0
        depths.append(cortex.stack_bytes)
    others = (with_codebook(with_hop(version_2_model(seed, windows=[16]), 5)) for seed in range(6))
    for model in any_model(1, windows=[16]), any_model(25, windows=[16]), *others:
        depths.append(profile(model, random_samples(model.encoder.signal, 4), FrameKind.COMPACT, 4)[1])
    assert STACK_BYTES - 100 < max(depths) <= STACK_BYTES


@pytest.mark.parametrize(
    "compiler",
    [
        "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2",
        "riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32 -Os",
    ],
)
def test_it_compiles_with_no_globals_and_needs_no_heap_or_floats(need, pack, compiler):
    folder, (program, *flags) = pack(any_model(1), "out", "--format", "c", "--sensor-scale", "0.001"), compiler.split()
    flags += ["-std=c99", "-pedantic", *STRICT, "-ffreestanding", "-nostdlib", "-r"]
    run(need(program), *flags, *folder.glob("*_*.c"), "-o", folder / "all.o")
    with (folder / "all.o").open("rb") as file:
        linked = ELFFile(file)
        assert not [
            section.name for section in linked.iter_sections() if section["sh_flags"] & 1 and section["sh_size"]
        ]
        symbols = linked.get_section_by_name(".symtab").iter_symbols()
        assert {symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"} <= {"", "memset", "memcpy"}


def test_firmware_in_qemu_sends_over_a_pty_to_the_gateway_and_labels_arrive_on_mqtt(
    need, pack, broker, demo_blob, logged, tmp_path
):
    scale, expected = ("--sensor-scale", logged.scale), logged.labels[::20]
    folder = pack(demo_blob, "out", "--format", "c", "--name", "m", *scale)
    flashed = pack(demo_blob, "m.hex", "--format", "hex", "--address", "0x2FFF1", *scale)
    np.savetxt(folder / "counts.inc", logged.counts[::20].reshape(-1, 6), "{" + "%d," * 6 + "},")
    devices = {"linked": ["-DKIND=BF_BITS"], "flashed": ["-DKIND=BF_LABEL", "-DMODEL_AT=0x2FFF1"]}
    flags = [*M0, *STRICT, f"-I{folder}"]
    run(need("arm-none-eabi-gcc"), *flags, "-c", *folder.glob("m_*.c"), cwd=folder)
    flags += ["-nostartfiles", "-Wl,--gc-sections,-e,reset,-u,vectors,--section-start=.vectors=0,-Ttext=0x100"]
    master, slave = pty.openpty()
    tty.setraw(slave)
    arguments = ["--model", demo_blob, "--broker", broker.url, "--serial", os.ttyname(slave), "--metrics", "off"]
    with open(master, "wb") as uart, open(slave), running_gateway(arguments, tmp_path):  # noqa: PTH123
        for name, defines in devices.items():
            sources, elf = [HERE / "microbit.c", *folder.glob("*.o"), *m0_objects(folder)], tmp_path / f"{name}.elf"
            run(need("arm-none-eabi-gcc"), *flags, *defines, f'-DADDRESS="{name}"', *sources, "-o", elf)
            qemu = [need("qemu-system-arm"), "-M", "microbit", "-display", "none", "-monitor", "none", "-kernel", elf]
            qemu += ["-serial", "stdio", "-device", f"loader,file={flashed}"]
            with broker.listen(f"bitfleet/{name}/class/#") as messages, started(*qemu, stdout=uart):
                wait_until(lambda messages=messages: len(labels_in(messages)) >= len(expected), f"labels from {name}")
                assert labels_in(messages) == expected
    assert len(set(expected)) > 3


def labels_in(messages):
    results = [json.loads(message.payload) for message in list(messages)]
    return [label for result in results for label in result.get("labels", [result["label"]])]


def test_an_avr_with_its_16_bit_int_matches_python(need, tmp_path):
    def drive(data):
        (tmp_path / "script.inc").write_text(",".join(map(str, data)))
        compiler = need("avr-gcc"), "-mmcu=atmega1284p", "-std=c99", "-Os", *STRICT
        flags = f"-I{RUNTIME}", f"-I{tmp_path}", "-DHEAP_BYTES=14000"
        run(*compiler, *flags, *runtime_objects(*compiler), HERE / "driver.c", "-o", tmp_path / "driver.elf")
        sent = run(need("simavr"), "-m", "atmega1284p", "-f", "16000000", tmp_path / "driver.elf").stderr.decode()
        return bytes.fromhex("".join(re.findall(r"\x1b\[32m([0-9a-f]*)", sent)))

    script = Script()
    for seed in 0, 1, 2, 3, 5, 9, 10, 12, 13, 15:
        check_model(script, any_model(seed, windows=[16], max_channels=2), seed, count=2, extremes=slice(2, 4))
    script.check(drive)
    script = Script()
    for seed in range(8):
        check_model(script, version_2_model(seed, windows=[16], max_channels=2), seed, count=2, extremes=slice(2, 4))
    script.check(drive)


def test_the_arduino_sketch_links_where_the_tinyusb_library_defines_the_serial_port(need, pack, tmp_path):
    """A stand-in for Adafruit's nRF52 core, which declares Serial. Only a sketch's #include links the library."""
    sketch = pack(random_model(window=16, channels=2), "blinker", "--format", "arduino")
    (library := tmp_path / "libraries" / "Adafruit_TinyUSB").mkdir(parents=True)
    (library / "Adafruit_TinyUSB.h").touch()
    (library / "serial.cpp").write_text("#include <Arduino.h>\nHardwareSerial &usb() { return Serial; }\n")
    source = sketch / "blinker.ino"
    source.write_text("HardwareSerial &usb();\n#define Serial usb()\n" + source.read_text())
    assert build_for_uno(need, sketch, tmp_path / "build", "-libraries", library.parent, flags="-DUSE_TINYUSB").exists()


def test_the_arduino_sketch_builds_for_an_uno_passes_its_self_test_and_sends_pythons_frames(need, pack, tmp_path):
    config = FeatureConfig.of(
        Octaves(1, (True, True)), Statistics(2), random_filters(np.random.default_rng(0), 8, 2, 3)
    )
    model = random_model(window=16, channels=2, rate_hz=500, config=config)
    sketch = pack(model, "blinker", "--format", "arduino", "--sensor-scale", "0.001", "--sensor-offset", "0.5")
    source = (sketch / "blinker.ino").read_text()
    # simavr shows a serial port's text, and none of its other bytes.
    in_hex = "[](uint8_t *at, size_t n) { while (n--) Serial.print(256 + *at++, HEX); Serial.println(); }"
    (sketch / "blinker.ino").write_text(source.replace("Serial.write", in_hex))
    elf = build_for_uno(need, sketch, tmp_path / "build")
    at_rest = model.encoder.signal.quantise(np.full((1, 16, 2), 0.5))[0]
    uno = need("simavr"), "-m", "atmega328p", "-f", "16000000", elf
    log = tmp_path / "uart"
    with log.open("w") as uart, started(*uno, stdout=subprocess.DEVNULL, stderr=uart):
        wait_until(lambda: log.read_text().count("\n") >= 3, "three frames")
    for seq, line in enumerate(log.read_text().splitlines()[:3]):
        envelope = wrap("sensor-1", python_frame(model, FrameKind.BITS, at_rest, seq))
        assert "".join(f"{256 + byte:X}" for byte in envelope) in line
