"""The programs in the manual of release 0.1.0 still run. Its C loop is in tests/firmware/test_documented_loop.py."""

import inspect
import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import typer
from models import random_model

import bitfleet
from bitfleet._edge.learn.borders.plans import read_plan
from bitfleet._edge.learn.libagf.option_strings import read_node_options
from bitfleet.cli import app

MANUAL = Path(__file__).parents[1] / "fixtures" / "v1" / "manual"
OPTIONS, PARAMETERS = (json.loads((MANUAL / f"{name}.json").read_bytes()) for name in ("options", "parameters"))
COMMANDS = typer.main.get_command(app).commands
WATCH = random_model(window=128, channels=6)


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    (tmp_path / "models").mkdir()
    for path in "watch.bfm", "models/calving.bfm":
        bitfleet.save(WATCH, path)


def run_program(page, replacements=None):
    """Run a page's Python program with some of its text replaced, and return its variables."""
    source, variables = (MANUAL / f"{page}.py").read_text(), {}
    for old, new in (replacements or {}).items():
        assert old in source
        source = source.replace(old, new)
    exec(source, variables)
    return variables


def test_every_command_line_is_understood():
    for line in (MANUAL / "commands.txt").read_text().splitlines():
        _, name, *arguments = shlex.split(line)
        assert COMMANDS[name].make_context(name, arguments).params, line


@pytest.mark.parametrize("name", OPTIONS)
def test_a_command_keeps_its_options(name):
    assert set(OPTIONS[name]) <= {option for parameter in COMMANDS[name].params for option in parameter.opts}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_public_name_keeps_its_parameters_and_the_order_of_the_positional_ones(name):
    parameters = inspect.signature(getattr(bitfleet, name)).parameters
    positional = [each.name for each in parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD]
    assert set(PARAMETERS[name]) <= set(parameters)
    assert positional[: len(PARAMETERS[name])] == PARAMETERS[name][: len(positional)]


@pytest.mark.parametrize("name", ["gateway.toml", "every-setting.toml"])
def test_the_gateways_settings_pass_the_check(cli, need, monkeypatch, name):
    shutil.copy(MANUAL / name, name)
    monkeypatch.setenv("BARN_PASSWORD", "secret")
    for secret in "password", "api-key":
        Path(secret).write_text("secret")
    certify = "req -x509 -newkey ed25519 -nodes -subj /CN=barn -keyout client.key -out client.crt"
    subprocess.run([need("openssl"), *certify.split()], check=True, capture_output=True)
    result = cli("gateway", "--config", name, "--check")
    assert (result.exit_code, "is valid" in result.stdout) == (0, True), result.stderr


def test_the_control_file_is_read(demo_data):
    plan = read_plan(MANUAL / "exercises.mbt", np.load(demo_data)["classes"].tolist(), read_node_options(""))
    assert [len(node.branches) for node in plan] == [2, 2, 2, 4]


def test_the_c_program_that_opens_a_flashed_model_links(need):
    bitfleet.pack(WATCH, "firmware", format="c", name="watch")
    sources = [MANUAL / "slot.c", *Path("firmware").glob("bf_*.c")]
    flags = "-std=c99 -Wall -Wextra -Werror -Ifirmware -shared -fPIC -Wl,--no-undefined -o slot.so"
    assert subprocess.run([need("gcc"), *flags.split(), *sources], check=False).returncode == 0


def test_a_device_sends_its_frames(broker, capsys):
    run_program("fleets", {"mqtt://127.0.0.1:18830": broker.url})
    assert capsys.readouterr().out == "7 2\n"


def test_a_gateway_runs_and_is_watched(broker, capsys):
    own_ports = {'"mqtt://127.0.0.1:1883"': f'"{broker.url}", metrics="off"', "watch()": f'watch("{broker.url}")'}
    run_program("gateway", own_ports | {"in watcher.poll(10)": "in gateway.online.wait(60) and watcher.poll(1)"})
    assert "online" in capsys.readouterr().out


@pytest.mark.slow
def test_a_model_is_trained_from_arrays(demo_data):
    with np.load(demo_data) as data:
        np.savez("watch.npz", **{name: data[name][::12] if "_t" in name else data[name] for name in data})
    variables = run_program("python")
    model, data = variables["model"], variables["data"]
    assert variables["codes"].shape == (len(data["y_test"]), 4)
    assert np.mean(model.predict(variables["unseen"]) == data["classes"][data["y_test"]]) > 0.6


@pytest.mark.slow
def test_the_estimators_fit():
    assert run_program("counted")["counted"].levels_ == 10
    variables = run_program("borders")
    assert variables["agf"].score(variables["X"], variables["y"]) > 0.9
