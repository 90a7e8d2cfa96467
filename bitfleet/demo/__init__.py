"""The demo: smartwatch recordings, a model trained on them, a broker, the real gateway and a fleet of devices.

The recordings are those of Burns, Leung, Hardisty, Whyne, Henry and McLachlin (arXiv:1802.01489), from their package
seglearn and rounded to 16 bits. Their licence is in watch_LICENSE.txt.
"""

import filecmp
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

from bitfleet._edge.blob import image, load
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import write_atomically
from bitfleet._edge.kernels.parallel import THREADS
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.link.topics import Topics
from bitfleet._firmware_sim.fleet import FleetSpec
from bitfleet._firmware_sim.live import LiveFleet
from bitfleet._firmware_sim.policy import Policy
from bitfleet._firmware_sim.transports import mqtt_carrier
from bitfleet.data import read_for
from bitfleet.demo.broker import HOST, running_broker
from bitfleet.launch import PYTHON, child_process, log_tail, running_gateway

RECORDINGS = Path(__file__).with_name("watch_demo.npz")
GATEWAY_ID = "demo"

Say: TypeAlias = Callable[[str], object]
"""Called with each line of progress."""
Busy: TypeAlias = Callable[[str], AbstractContextManager[object]]
"""Gives the context in which a slow step runs."""

_TRAINING_LOG = "train.log"
_POLICY = Policy("compact", per_frame=8, period_s=2.0)
# The user's credentials are for their own broker, so the demo's gateway must not inherit them.
_NO_CREDENTIALS = {
    f"BITFLEET_{name}": "" for name in ("USERNAME", "PASSWORD", "PASSWORD_FILE", "CA_FILE", "CERT_FILE", "KEY_FILE")
}


def save_recordings(path: Path) -> None:
    if path.suffix.lower() != RECORDINGS.suffix:
        raise BitfleetError(f"{path}: the name must end in .npz, so that other commands recognise the format")
    if path.is_file() and not filecmp.cmp(path, RECORDINGS, shallow=False):
        raise BitfleetError(f"{path} holds other data, which would be lost; name another file")
    write_atomically(path, RECORDINGS.read_bytes())


@contextmanager
def demo_services(options: Sequence[str], settings: str, say: Say, busy: Busy) -> Iterator[tuple[Path, Broker]]:
    """Train with these options, and run a broker and a gateway with these settings. Yields the model and the broker.

    Leaving the block stops both, and removes the folder that the model is in.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bitfleet-demo-")))
        broker_name, port = stack.enter_context(running_broker(folder))
        blob, broker = folder / "exercise.bfm", Broker(HOST, port)

        say("Training on shoulder exercises recorded by smartwatches (Burns et al., 2018).")
        with busy("This takes up to a minute."):
            _train(blob, options)
        model = load(blob)
        signal = model.encoder.signal
        say(
            f"The model takes {len(image(model)):,} bytes of flash, and turns each "
            f"{2 * signal.window * signal.n_channels:,}-byte window into {model.code_bytes} bytes."
        )

        (config := folder / "gateway.toml").write_text(settings)
        arguments = ["--config", config, "--model", blob, "--broker", broker, "--id", GATEWAY_ID, "--metrics", "off"]
        stack.enter_context(running_gateway(arguments, folder, environment=_NO_CREDENTIALS))
        say(f"The gateway is up, on {broker_name}.")
        yield blob, broker


@contextmanager
def demo_fleet(devices: int, seconds: float, say: Say, busy: Busy) -> Iterator[LiveFleet]:
    """A fleet that is ready to `run`."""
    fleet, topics = FleetSpec(devices, seconds / 3600, policy=_POLICY), Topics()
    with demo_services(["--bits", "32", "--compact"], "", say, busy) as (blob, broker), mqtt_carrier(broker) as carrier:
        model = load(blob)
        live_fleet = LiveFleet(model, read_for(model, [RECORDINGS], labelled=True), fleet, carrier, "watch-")
        with live_fleet.subscribed(broker, topics):
            say("Devices replay people held out of training, at ten times real speed.")
            say(f"Listen in with: mosquitto_sub -h {HOST} -p {broker.port} -v -t '{topics.all_results}'")
            yield live_fleet


def training(blob: Path, options: Sequence[str]) -> "AbstractContextManager[subprocess.Popen[bytes]]":
    """Train in a child process, which Ctrl-C can stop at once. In this process it would wait for numba to compile."""
    command = [*PYTHON, "-m", "bitfleet", "train", str(RECORDINGS), "-o", str(blob), *options]
    return child_process(command, blob.with_name(_TRAINING_LOG))


def _train(blob: Path, options: Sequence[str]) -> None:
    with ExitStack() as stack:
        if THREADS > 1:
            stack.enter_context(
                child_process([*PYTHON, "-m", "bitfleet.demo.precompile"], blob.with_name("precompile.log"))
            )
        if stack.enter_context(training(blob, options)).wait():
            raise BitfleetError(f"training failed: {log_tail(blob.with_name(_TRAINING_LOG))}")
