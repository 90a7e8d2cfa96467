"""The demo's own MQTT broker, on a free loopback port: mosquitto if it is on PATH, otherwise amqtt."""

import importlib.util
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bitfleet._edge.errors import BitfleetError
from bitfleet.launch import PYTHON, child_process, log_tail

HOST = "127.0.0.1"

_START_TIMEOUT_S = 60
# `user` matters only when mosquitto starts as root. Without it, it switches to an account that a container may lack.
_MOSQUITTO_CONFIG = """user root
listener {port} {host}
allow_anonymous true
max_queued_messages 100000
max_inflight_messages 1000
set_tcp_nodelay true
"""
_AMQTT_SCRIPT = """import asyncio, amqtt.broker
async def serve():
    listeners = {{"default": {{"type": "tcp", "bind": "{host}:{port}"}}}}
    plugins = {{"amqtt.plugins.authentication.AnonymousAuthPlugin": {{"allow_anonymous": True}}}}
    await amqtt.broker.Broker({{"listeners": listeners, "plugins": plugins}}).start()
    await asyncio.Event().wait()
asyncio.run(serve())
"""


@contextmanager
def running_broker(folder: Path) -> Iterator[tuple[str, int]]:
    """Start a broker, and yield its program's name and its port once it accepts connections."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    config, log = folder / "broker.conf", folder / "broker.log"
    if mosquitto := shutil.which("mosquitto"):
        config.write_text(_MOSQUITTO_CONFIG.format(host=HOST, port=port))
        name, command = "mosquitto", [mosquitto, "-c", str(config)]
    elif importlib.util.find_spec("amqtt"):
        name, command = "amqtt", [*PYTHON, "-c", _AMQTT_SCRIPT.format(host=HOST, port=port)]
    else:
        raise BitfleetError("the demo needs a broker: install mosquitto, or in a clone run `pip install '.[demo]'`")
    with child_process(command, log) as process:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BitfleetError(f"{name} did not start: {log_tail(log)}")
            time.sleep(0.02)
        yield name, port


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
