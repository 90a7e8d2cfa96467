import csv
from subprocess import PIPE, Popen
from types import SimpleNamespace

import numpy as np
import pytest
from c_scripts import CHECKED, HERE, RUNTIME, length_prefixed, run
from nodes import CNode, firmware

from benchmarks.c_runtime import runtime_objects
from bitfleet._edge.blob import save
from bitfleet._edge.inference.model import Model
from bitfleet._firmware_sim.export import export


@pytest.fixture(scope="session")
def build(need, tmp_path_factory):
    """Links sources with the runtime for this machine, under the address and undefined-behaviour sanitisers."""
    folder, compiler = tmp_path_factory.mktemp("c"), (need("gcc"), *CHECKED)

    def built(main, *arguments):
        run(*compiler, f"-I{RUNTIME}", main, *arguments, *runtime_objects(*compiler), "-o", folder / main.stem)
        return folder / main.stem

    return built


@pytest.fixture(scope="session")
def host(build):
    """Runs a script on this machine."""
    driver = build(HERE / "driver.c")
    return lambda script: run(driver, input=length_prefixed(script)).stdout


@pytest.fixture(scope="session")
def node_driver(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    for each in map(firmware, ("plain", "banked")):
        export(each.model, folder, name=each.name, sensor_scale=each.scales, axes=each.axes)
    return build(HERE / "node_driver.c", f"-I{folder}", *folder.glob("*_model.c"))


@pytest.fixture
def c_node(node_driver):
    with Popen([node_driver], stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        yield CNode(process)


@pytest.fixture
def pack(cli, tmp_path):
    """Runs `bitfleet pack` on a model or its file, into `output` under the test's folder. Returns that path."""

    def packed(model, output, *options):
        if isinstance(model, Model):
            save(model, tmp_path / "m.bfm")
            model = tmp_path / "m.bfm"
        result = cli("pack", model, "-o", tmp_path / output, *options)
        assert result.exit_code == 0, result.stderr
        return tmp_path / output

    return packed


@pytest.fixture(scope="session")
def logged(cli, demo_blob, demo_data, tmp_path_factory):
    """The demo's test windows as an MPU-6050's counts, its scales, and `predict`'s labels for the same data as CSV."""
    data, scales = np.load(demo_data), [1 / 8192] * 3 + [0.00053263] * 3
    counts = np.rint(data["X_test"] * data["scale"] / scales).clip(-32768, 32767).astype(int)
    path = tmp_path_factory.mktemp("log") / "log.csv"
    np.savetxt(path, counts.reshape(-1, 6) * scales, "%.15g", ",", header=",".join(data["channels"]), comments="")
    labels = [row["label"] for row in csv.DictReader(cli("predict", demo_blob, path).stdout.splitlines())]
    assert len(labels) == len(counts)
    assert np.mean(labels == data["classes"][data["y_test"]]) > 0.7
    return SimpleNamespace(counts=counts, scale=",".join(map(repr, scales)), labels=labels)
