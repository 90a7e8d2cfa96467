"""Runs a real mosquitto on a free loopback port. BITFLEET_TEST_MOSQUITTO names another build to test against."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from bitfleet._edge.link.broker import Broker, Login
from bitfleet._edge.link.client import connected

NO_LOSS = "max_queued_messages 100000\nmax_inflight_messages 1000\nset_tcp_nodelay true\n"


def wait_until(condition, what="the condition", seconds=90, period_s=0.01):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(period_s)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Mosquitto:
    """A broker that can be stopped and restarted on the same port. `settings` is appended to its config file."""

    def __init__(self, program, folder, settings="allow_anonymous true\n" + NO_LOSS):
        self.program, self.folder, self.settings = program, folder, settings
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.address = Broker.parse(self.url, Login())
        self.process = None

    def start(self):
        config, log = self.folder / "mosquitto.conf", self.folder / "mosquitto.log"
        config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{self.settings}")
        with log.open("w") as output:
            self.process = subprocess.Popen([self.program, "-c", config], stdout=output, stderr=output)
        wait_until(lambda: " running" in log.read_text() or self.process.poll() is not None, "mosquitto")
        assert self.process.poll() is None, log.read_text()
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def restart(self, settings=None):
        self.stop()
        self.settings = settings or self.settings
        self.start()

    def publish(self, topic, *payloads, qos=1, retain=False):
        """Publish each payload, and return once the broker has them all."""
        with connected(self.address) as client:
            for pending in [client.publish(topic, payload, qos, retain) for payload in payloads]:
                pending.wait_for_publish(60)

    @contextmanager
    def listen(self, *filters):
        """Yield a list to which the paho messages on these topics are appended."""
        messages = []
        with connected(self.address, subscribe=filters, on_message=messages.append):
            yield messages


@pytest.fixture
def new_broker(need, tmp_path_factory):
    """A factory for brokers that are not yet started. They are stopped after the test."""
    program = os.environ.get("BITFLEET_TEST_MOSQUITTO") or need("mosquitto")
    brokers = []

    def make(*settings):
        brokers.append(Mosquitto(program, tmp_path_factory.mktemp("mosquitto"), *settings))
        return brokers[-1]

    yield make
    for mosquitto in brokers:
        mosquitto.stop()


@pytest.fixture
def broker(new_broker):
    return new_broker().start()
