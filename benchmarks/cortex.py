"""Build C for a Cortex-M0+, and run it under the unicorn emulator, counting instructions and stack."""

import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

from benchmarks.c_runtime import RUNTIME, STRICT, runtime_objects
from bitfleet._edge.arrays import Array
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.frames import FrameKind
from bitfleet._firmware_sim.export import export, ram_bytes

M0 = ("-mcpu=cortex-m0plus", "-mthumb", "-Os", "-ffunction-sections", "-fdata-sections")
RAM = 0x2000_0000
SPARE = 0x3000_0000
"""Memory that no program is linked into, for its input and output."""
CORE = "m_model", "bf_open", "bf_push", "bf_gap", "bf_encode", "bf_classify", "bf_start", "bf_queue", "bf_frame"
"""What a program needs to take samples to labels and frames."""

_REGION_BYTES = 1 << 24
_STACK_BYTES = 1 << 14
_RETURN = _REGION_BYTES - 4
_STACK_FILL = b"\xa5"
_ARGUMENTS = arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1, arm_const.UC_ARM_REG_R2, arm_const.UC_ARM_REG_R3


def link(sources: Iterable[Path], elf: Path, roots: Sequence[str], *flags: str) -> Path:
    """Link a program with no start-up code. It holds the `roots` and all that they need, including library routines."""
    kept = [f"-Wl,--gc-sections,-e,{roots[0]},-Ttext=0x100,-Tdata={RAM:#x}", *(f"-Wl,-u,{root}" for root in roots)]
    command = ["arm-none-eabi-gcc", *M0, *flags, *map(str, sources), "-nostartfiles", "--specs=nano.specs", *kept]
    subprocess.run([*command, "-lm", "-o", str(elf)], check=True)
    return elf


def flash_bytes(elf: Path) -> int:
    """The size of a program's code, constants and initial values of variables."""
    with elf.open("rb") as file:
        stored = (
            section
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & 2 and section["sh_type"] != "SHT_NOBITS"
        )
        return sum(section["sh_size"] for section in stored)


def m0_objects(folder: Path = RUNTIME) -> list[Path]:
    return runtime_objects("arm-none-eabi-gcc", *M0, *STRICT, folder=folder)


def link_model(model: Model, folder: Path, roots: Sequence[str] = CORE, **options: Any) -> Path:
    """Export a model under the name `m`, with the options of `export`, and link it."""
    export(model, folder, name="m", **options)
    return link([*m0_objects(), *sorted(folder.glob("m_*.c"))], folder / "m.elf", roots)


def link_emlearn(estimator: Any, method: str, elf: Path) -> Path:
    """Link a fitted scikit-learn forest, on int16 features, as the function `peer_predict`."""
    with np.errstate():  # importing emlearn would otherwise change numpy's error handling for the whole process
        import emlearn  # only the benchmarks install it

    source = elf.with_suffix(".c")
    with chdir(elf.parent):  # emlearn builds a host program under the current folder
        converted = emlearn.convert(estimator, method=method)
    converted.save(name="peer", file=str(source))
    return link([source], elf, ["peer_predict"], f"-I{emlearn.includedir}", "-w")


def forest_flash_bytes(forest: Any) -> int:
    """The flash that emlearn needs for a forest fitted to int16 values, in the smaller of its two forms.

    This counts its code and nodes, but not the code that would compute the features.
    """
    methods = ["inline", "loadable"] if forest.n_features_in_ <= 127 else ["inline"]
    with tempfile.TemporaryDirectory() as folder:
        return min(flash_bytes(link_emlearn(forest, method, Path(folder, "forest.elf"))) for method in methods)


def code_bytes(elf: Path) -> int:
    with elf.open("rb") as file:
        return int(ELFFile(file).get_section_by_name(".text")["sh_size"])


class Cortex:
    """A program loaded into the emulator. `instructions` (if counting) and `stack_bytes` measure the last call."""

    def __init__(self, elf: Path, *, counting: bool = False) -> None:
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M0)
        for start in 0, RAM, SPARE:
            self.cpu.mem_map(start, _REGION_BYTES)
        with elf.open("rb") as file:
            program = ELFFile(file)
            for segment in program.iter_segments("PT_LOAD"):
                self.cpu.mem_write(segment["p_vaddr"], segment.data())
            symbols = list(program.get_section_by_name(".symtab").iter_symbols())
        self.symbols, self.sizes = (
            {symbol.name: symbol[field] for symbol in symbols} for field in ("st_value", "st_size")
        )
        self.instructions = self.stack_bytes = 0
        self._blocks: dict[tuple[int, int], int] = {}
        if counting:
            self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._count)

    def call(self, function: str, *arguments: int) -> int:
        stacked = b"".join(value.to_bytes(4, "little") for value in arguments[len(_ARGUMENTS) :])
        top = RAM + _REGION_BYTES - 64
        self.cpu.mem_write(top, stacked)
        self.cpu.mem_write(top - _STACK_BYTES, _STACK_FILL * _STACK_BYTES)
        for register, value in zip(_ARGUMENTS, arguments, strict=False):
            self.cpu.reg_write(register, value)
        self.cpu.reg_write(arm_const.UC_ARM_REG_SP, top)
        self.cpu.reg_write(arm_const.UC_ARM_REG_LR, _RETURN | 1)
        self.instructions = 0
        self.cpu.emu_start(self.symbols[function] | 1, _RETURN)
        self.stack_bytes = len(self.cpu.mem_read(top - _STACK_BYTES, _STACK_BYTES).lstrip(_STACK_FILL))
        return int(self.cpu.reg_read(_ARGUMENTS[0]))

    def _count(self, cpu: unicorn.Uc, address: int, size: int, _: object) -> None:
        if (address, size) not in self._blocks:
            code, at, count = cpu.mem_read(address, size), 0, 0
            while at < size:
                at, count = at + (4 if code[at + 1] >= 0xE8 else 2), count + 1  # the top bits mark a 32-bit instruction
            self._blocks[address, size] = count
        self.instructions += self._blocks[address, size]


def profile(
    model: Model,
    counts: Array,
    kind: FrameKind = FrameKind.BITS,
    per_frame: int = 1,
    sensor_scale: Sequence[float] = (),
    axes: Sequence[int] = (),
) -> tuple[dict[str, Array], int]:
    """The instructions that each stage takes for each of these windows, and the deepest stack in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        cortex = Cortex(link_model(model, Path(folder), sensor_scale=sensor_scale, axes=axes), counting=True)
    pointer, sender, sample, queue, frame, device = (SPARE + (place << 18) for place in range(6))
    signal = model.encoder.signal
    values = counts * np.array(sensor_scale) if len(sensor_scale) else (counts + signal.offsets) * signal.scales
    samples = signal.quantise(values[..., np.abs(axes) - 1] * np.sign(axes) if len(axes) else values)[0]
    labels = model.classify(model.encoder.codes(model.encoder.features(samples)))
    instructions, max_stack = defaultdict[str, Array](lambda: np.zeros(len(counts), np.int64)), 0
    number = 0

    def call(function: str, *arguments: int) -> int:
        nonlocal max_stack
        result = cortex.call(function, *arguments)
        instructions[function][number - 1] += cortex.instructions
        max_stack = max(max_stack, cortex.stack_bytes)
        return result

    assert call("bf_open", pointer, cortex.symbols["m_model"], device, ram_bytes(model)) == 0
    assert call("bf_start", sender, device, kind, 0, queue, 1 << 18) == 0
    for number, (window, label) in enumerate(zip(counts, labels, strict=True), 1):
        call("bf_gap", device)
        for values in window:
            cortex.cpu.mem_write(sample, values.astype("<i4").tobytes())
            call("bf_push", device, sample)
        call("bf_measure", device)
        call("bf_encode", device)
        assert call("bf_classify", device) == label
        call("bf_queue", sender, 1000 * number)
        if number % per_frame == 0:
            assert call("bf_frame", sender, frame, 1 << 18, 1000 * number)
    stages = {
        "samples": instructions["bf_push"],
        "front end": instructions["bf_measure"],
        "hyperplanes": instructions["bf_encode"] - instructions["bf_measure"],
        "classifier": instructions["bf_classify"],
        "frames": instructions["bf_queue"] + instructions["bf_frame"],
    }
    return stages, max_stack
