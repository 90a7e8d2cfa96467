"""Three nodes of RabbitMQ on loopback, set up as well as it can be for MQTT."""

import json
from pathlib import Path

from brokers import free_port, wait_until
from clusters import NODES, USERS, Cluster

from bitfleet.launch import child_process

_SETTINGS = """
listeners.tcp = none
distribution.listener.interface = 127.0.0.1
cluster_formation.peer_discovery_backend = classic_config
{members}
mqtt.listeners.tcp = none
mqtt.listeners.ssl.1 = 127.0.0.1:{port}
ssl_options.certfile = {certificate}
ssl_options.keyfile = {key}
ssl_options.verify = verify_none
mqtt.durable_queue_type = quorum
mqtt.max_session_expiry_interval_seconds = infinity
mqtt.prefetch = 1000
definitions.import_backend = local_filesystem
definitions.local.path = {folder}/users.json
"""


class RabbitMq(Cluster):
    def start(self):
        rights = {"vhost": "/", "configure": ".*", "read": ".*", "write": ".*"}
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": user, "password": self.password, "tags": []} for user in USERS],
            "permissions": [{"user": user, **rights} for user in USERS],
        }
        (self.folder / "users.json").write_text(json.dumps(definitions))
        # Erlang would start its port mapper on every interface, and leave it running.
        self.mapper = {"ERL_EPMD_ADDRESS": "127.0.0.1", "ERL_EPMD_PORT": str(free_port())}
        log = self.folder / "epmd.log"
        self.enter_context(child_process([Path(self.program).with_name("epmd"), "-d"], log, self.mapper))
        wait_until(lambda: "running" in log.read_text(), "epmd")
        return super().start()

    def prepare(self, node, folder):
        members = "\n".join(f"cluster_formation.classic_config.nodes.{each} = node{each}@localhost" for each in NODES)
        settings = _SETTINGS.format(members=members, port=self.ports[node], **vars(self))
        (folder / "rabbitmq.conf").write_text(settings)
        (folder / "plugins").write_text("[rabbitmq_mqtt].")
        programs = Path(self.program).parent
        return [self.program], self.mapper | {
            "HOME": str(folder),
            "PATH": f"{programs}:/usr/bin:/bin",
            "RABBITMQ_NODENAME": f"node{node}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_ALLOW_INPUT": "1",  # the script then becomes the node, so that one SIGKILL ends it
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                f"-noinput -setcookie {self.password} -kernel inet_dist_use_interface {{127,0,0,1}} "
                "+sbwt none +sbwtdcpu none +sbwtdio none"
            ),
        }
