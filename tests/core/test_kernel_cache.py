"""The kernel cache, in a copy of the package whose sources can be changed as an upgrade would change them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bitfleet

HEADER = "from bitfleet._edge.kernels.jit import kernel\n"
CALLEE = HEADER + "STEP = 1\n@kernel\ndef inner(x):\n    return x + 10\n"
CALLER = HEADER + "from bitfleet._edge.callee import STEP, inner\n@kernel\ndef outer(x):\n    return inner(x) + STEP\n"
PROGRAM = "from bitfleet._edge.caller import outer; print(outer(100), outer.stats.cache_hits.total())"


@pytest.fixture
def edge(tmp_path):
    ignored = shutil.ignore_patterns("*.nb[ic]", "demo")
    package = shutil.copytree(Path(bitfleet.__file__).parent, tmp_path / "bitfleet", ignore=ignored)
    (package / "_edge" / "callee.py").write_text(CALLEE)
    (package / "_edge" / "caller.py").write_text(CALLER)
    assert run(package / "_edge") == (111, 0)
    return package / "_edge"


def run(edge, program=PROGRAM):
    """The kernel's result, and how often it was loaded from the cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(edge.parents[1] / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=edge.parents[1], env=environment)
    return tuple(map(int, output.split()))


def cache_files(edge, pattern):
    files = list((edge.parents[1] / "cache").rglob(pattern))
    assert files
    return files


def test_a_change_in_another_files_kernel_or_constant_is_noticed(edge):
    assert run(edge) == (111, 1)
    (edge / "callee.py").write_text(CALLEE.replace("x + 10", "x + 20"))
    assert run(edge) == (121, 0)
    (edge / "callee.py").write_text(CALLEE.replace("STEP = 1", "STEP = 2"))
    assert run(edge) == (112, 0)


def test_a_cached_kernel_that_makes_an_array_runs_without_the_compiler(edge):
    (edge / "callee.py").write_text("import numpy as np\n" + CALLEE.replace("x + 10", "int(np.ones(x).sum())"))
    program = PROGRAM + "; import sys; print(int('numba.np.polynomial' in sys.modules))"
    assert run(edge, program) == (101, 0, 1)
    assert run(edge, program) == (101, 1, 0)


def test_old_code_is_not_run_when_only_the_index_was_updated(edge):
    old = {path: path.read_bytes() for path in cache_files(edge, "*.nbc")}
    (edge / "callee.py").write_text(CALLEE.replace("x + 10", "x + 20"))
    run(edge)
    for path, data in old.items():
        path.write_bytes(data)
    assert run(edge) == (121, 0)


def test_a_damaged_cache_is_written_again(edge):
    for path in cache_files(edge, "*.nb[ic]"):
        path.write_bytes(b"")
    assert run(edge) == (111, 0)
    assert run(edge) == (111, 1)
