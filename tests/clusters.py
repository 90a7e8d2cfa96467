"""Runs three nodes of a real broker on loopback, with the settings in deploy/cluster."""

import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from brokers import free_port, wait_until

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import Broker, Login
from bitfleet._edge.link.client import connected
from bitfleet.launch import child_process

SETTINGS = Path(__file__).parents[1] / "deploy" / "cluster"
NODES, USERS = range(3), ("gateway", "console", "sensors")


class Cluster(ExitStack):
    """A subclass gives each node's command. Leaving the `with` block kills the nodes."""

    def __init__(self, program, folder):
        super().__init__()
        self.program, self.folder, self.password = program, folder, secrets.token_hex(8)
        self.ports, self.processes = [free_port() for _ in NODES], {}
        self.urls = [f"mqtts://127.0.0.1:{port}" for port in self.ports]
        self.certificate, self.key = folder / "ca.crt", folder / "node.key"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node"
        files = "-addext", "subjectAltName=IP:127.0.0.1", "-out", self.certificate, "-keyout", self.key
        subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)

    def start(self):
        for node in NODES:
            self.start_node(node)
        for node in NODES:
            wait_until(lambda node=node: self.is_serving(node), f"node {node}")
        return self

    def start_node(self, node):
        (folder := self.folder / f"node{node}").mkdir(exist_ok=True)
        command, environment = self.prepare(node, folder)
        self.processes[node] = self.enter_context(child_process(command, folder / "log", environment))
        self.callback(self.kill, node)

    def kill(self, node):
        self.processes[node].kill()
        self.processes[node].wait()

    def address(self, *nodes, user="gateway"):
        login = Login(user, self.password, self.certificate)
        return Broker.parse([self.urls[node] for node in nodes or NODES], login)

    def is_serving(self, node):
        assert self.processes[node].poll() is None, (self.folder / f"node{node}" / "log").read_text()
        with suppress(BitfleetError), connected(self.address(node)):
            return True


class Nats(Cluster):
    def __init__(self, program, folder):
        super().__init__(program, folder)
        self.routes = [f"127.0.0.1:{free_port()}" for _ in NODES]

    def prepare(self, node, folder):
        values = {
            "NAME": f"node-{node}",
            "MQTT_LISTEN": f"127.0.0.1:{self.ports[node]}",
            "CLUSTER_LISTEN": self.routes[node],
            "NATS_LISTEN": f"127.0.0.1:{free_port()}",
            "ROUTES": [f"nats://{route}" for route in self.routes],
            "STORE": str(folder),
            "CERT": str(self.certificate),
            "KEY": str(self.key),
            "CA": str(self.certificate),
        } | {f"{user.upper()}_PASSWORD": self.password for user in USERS}
        names = re.findall(r"^(?:# )?([A-Z_]+):", (SETTINGS / "node.conf").read_text(), re.MULTILINE)
        (folder / "node.conf").write_text("".join(f"{name}: {values[name]!r}\n" for name in names))
        return [self.program, "-c", shutil.copy(SETTINGS / "nats.conf", folder)], {}
