"""The demo as a user runs it. Only one test waits for training; the others stop early or use the suite's model."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from brokers import wait_until

RUN_PRETRAINED = """
import sys, bitfleet, bitfleet.cli, bitfleet.demo
from dataclasses import replace
from bitfleet.data import read_training
from bitfleet._edge.learn.encoder.codebook import fit_codebook

def train(path, options):
    model, data = bitfleet.load(blob), read_training([bitfleet.demo.RECORDINGS])
    codebook = fit_codebook(model.encode(data.windows), model.bits, data.recordings, 1000)
    bitfleet.save(replace(model, codebook=codebook), path)

blob, bitfleet.demo._train = sys.argv.pop(1), train
bitfleet.cli.main()
"""


@contextmanager
def demo(arguments, folder, path, **streams):
    """Run the demo in its own process group, and check that it leaves no process and no temporary file behind."""
    environment = {
        **os.environ,
        "TMPDIR": str(folder),
        "PATH": str(path),
        "TERM": "xterm",
        "COLUMNS": "80",
        "LINES": "24",
        "BITFLEET_CA_FILE": "meant-for-another-broker.pem",
    }
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, start_new_session=True, text=True, **streams) as process:
        try:
            yield process
            process.wait(60)
            with pytest.raises(ProcessLookupError):
                os.killpg(process.pid, 0)
            assert not list(folder.iterdir())
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_the_demo_trains_and_classifies_held_out_people_from_a_few_bytes(tmp_path, need):
    arguments, path = ["-m", "bitfleet", "demo", "--seconds", 3, "--json"], Path(need("mosquitto")).parent
    with demo(arguments, tmp_path, path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        output, stderr = process.communicate()
    assert process.returncode == 0, stderr
    result = json.loads(output)
    assert result["sent"] == result["classified"] >= 75
    assert result["accuracy"] >= 0.8
    assert result["sent_bytes"] < 4 * result["raw_bytes"] / 1536, "frames with headers are smaller than plain bits"
    assert "on mosquitto" in stderr
    assert "frames sent" in stderr
    assert "\x1b" not in stderr


def test_with_amqtt_in_a_terminal_the_demo_draws_a_table_and_ctrl_c_prints_a_summary(tmp_path, demo_blob):
    reader, writer = pty.openpty()
    screen = b""
    with demo(
        ["-c", RUN_PRETRAINED, demo_blob, "demo", "--seconds", 600], tmp_path, "", stdout=writer, stderr=writer
    ) as process:
        os.close(writer)
        while not re.search(rb"watch-02 +\w+ .*\d+%", screen):
            screen += os.read(reader, 65_536)
        os.killpg(process.pid, signal.SIGINT)
        with suppress(OSError):
            while chunk := os.read(reader, 65_536):
                screen += chunk
    os.close(reader)
    assert process.returncode == 0, screen[-2000:].decode(errors="replace")
    for text in b"on amqtt", b"reported", b"more devices", b"The gateway classified":
        assert text in screen
    assert b"Traceback" not in screen


def test_the_printed_mosquitto_sub_command_works_and_sigterm_leaves_nothing_behind(tmp_path, demo_blob, need):
    arguments, path = ["-c", RUN_PRETRAINED, demo_blob, "demo", "--seconds", 600], Path(need("mosquitto")).parent
    with demo(arguments, tmp_path, path, stdout=subprocess.PIPE) as process:
        line = next(line for line in process.stdout if "mosquitto_sub" in line)
        _, *options = shlex.split(line.partition(": ")[2])
        message = subprocess.check_output([need("mosquitto_sub"), *options, "-C", "1", "-W", "60"], text=True)
        process.terminate()
    topic, _, payload = message.partition(" ")
    assert re.fullmatch(r"bitfleet/watch-\d\d/class/exercise", topic)
    assert len(json.loads(payload)["labels"]) == 8


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_training_leaves_nothing_behind(tmp_path, need, stop_signal):
    path = Path(need("mosquitto")).parent
    with demo(["-m", "bitfleet", "demo"], tmp_path, path, stderr=subprocess.PIPE) as process:
        wait_until(lambda: any(log.stat().st_size for log in tmp_path.glob("*/train.log")))
        process.send_signal(stop_signal)
        assert process.stderr.read() == ""
    assert process.returncode == 130


def running_in_group(group):
    """How many processes of a process group are alive. A dead orphan stays a zombie until init collects it."""
    count = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, its_group = path.read_text().rpartition(")")[2].split()[:3]
            count += int(its_group) == group and state != "Z"
    return count


def test_sigkill_takes_the_broker_and_the_gateway_with_it(tmp_path, demo_blob, need):
    command = [sys.executable, "-c", RUN_PRETRAINED, str(demo_blob), "demo", "--seconds", "600"]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PATH": str(Path(need("mosquitto")).parent)}
    with subprocess.Popen(command, env=environment, start_new_session=True, stdout=subprocess.PIPE) as process:
        try:
            next(line for line in process.stdout if b"mosquitto_sub" in line)
            assert running_in_group(process.pid) == 3
            process.kill()
            wait_until(lambda: not running_in_group(process.pid), "the children to die")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
