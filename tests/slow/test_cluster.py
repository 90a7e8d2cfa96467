"""The set-up of docs/cluster.md. `python -m benchmarks.cluster` runs the same drill with 100,000 frames."""

from collections import Counter
from itertools import product

import pytest
from brokers import wait_until
from clusters import Nats
from drill import MODEL, RUN, Site
from postgresql import running_postgresql

import bitfleet

pytestmark = pytest.mark.slow

DEVICES, FRAMES = [f"pump-{number}" for number in range(20)], 6 * RUN


def test_a_node_and_then_the_active_gateway_are_killed_and_nothing_is_lost(need, debian_13, tmp_path, monkeypatch):
    need("openssl")
    program = debian_13("nats-server") / "usr/sbin/nats-server"  # Debian 12's loses messages when a node dies
    with (
        Nats(program, tmp_path) as cluster,
        running_postgresql(need) as database,
        Site(cluster.start(), f"{database}/postgres") as site,
    ):
        site.start().run(DEVICES, FRAMES, frames_per_s=1000)
        heard, frames = site.heard, Counter(product(DEVICES, range(FRAMES)))
        assert heard.results.keys() == frames.keys()
        assert heard.results.total() > len(frames), "no result was published twice, so the store's count shows nothing"
        assert site.stored() == frames
        wait_until(lambda: heard.changes.keys() == set(product(DEVICES, range(FRAMES // RUN))), "every event")
        (survivor,) = site.gateways.keys() - {site.killed}
        final = dict.fromkeys(DEVICES, (MODEL.classes[1], survivor))
        wait_until(
            lambda: {name: (each["label"], each["gateway"]) for name, each in heard.states.copy().items()} == final
        )
        wait_until(lambda: heard.gateways == {site.killed: "offline", survivor: "online"}, "the gateways' statuses")
        for name, value in ("USERNAME", "console"), ("PASSWORD", cluster.password), ("CA_FILE", cluster.certificate):
            monkeypatch.setenv(f"BITFLEET_{name}", str(value))
        for _ in range(5):  # the first node is still down
            assert bitfleet.set("*", period=60, dry_run=True, broker=",".join(cluster.urls)).devices.keys() == {
                *DEVICES
            }
