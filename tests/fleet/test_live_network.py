import sched

import numpy as np
import pytest

from bitfleet._firmware_sim.links import LINKS
from bitfleet._firmware_sim.live_network import LiveNetwork, Station
from bitfleet._firmware_sim.medium import Medium


def network_of(link):
    """A network of one device on a clock that never waits, and the list of the downlinks that the device gets."""
    events, received = sched.scheduler(lambda: np.inf, lambda _: None), []
    medium = Medium(1, 1, collides=link.collides, loss=link.loss, max_wait_s=1)
    station = Station(link, medium, 0, lambda *downlink: received.append(downlink))
    return LiveNetwork(events, np.random.default_rng(0), np.inf), station, events, received


def test_a_lorawan_device_gets_only_the_newest_downlink_and_only_after_an_uplink():
    network, station, events, received = network_of(LINKS["lora-eu868-sf7"])
    for downlink in b"old", b"new", bytes(223):
        network.send_down(station, downlink, 0)
    events.run()
    assert (received, network.lost_downlinks) == ([], 1)
    for start_s in 100.0, 200.0:
        network.send_up(station, 8, start_s, lambda: None)
        events.run()
    assert received == [(b"new", pytest.approx(100 + 0.056576 + 5 + 0.046336))]


@pytest.mark.parametrize(("link", "share"), [("ble", 0.8), ("lora-eu868-sf7", 0.8 * 0.8)])
def test_a_link_loses_frames_both_ways(link, share):
    (network, station, events, received), delivered = network_of(LINKS[link].with_constants({"loss": 0.2})), []
    for second in range(2000):
        network.send_down(station, b"abc", second)
        network.send_up(station, 8, float(second), lambda: delivered.append(1))
        events.run()
    assert (len(delivered) / 2000, len(received) / 2000) == pytest.approx((0.8, share), abs=0.03)
