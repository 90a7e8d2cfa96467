import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.airtime import lora_airtime_s
from bitfleet._firmware_sim.fleet import FleetSpec
from bitfleet._firmware_sim.links import LINKS, parse_links
from bitfleet._firmware_sim.medium import COLLIDED, CROWDED_OUT, DELIVERED, Medium


def test_airtime_matches_the_reference_values_of_the_things_stack():
    airtimes_ms = [1000 * lora_airtime_s(10, factor) for factor in range(7, 13)]
    assert airtimes_ms == pytest.approx([41.216, 72.192, 144.384, 288.768, 577.536, 991.232], abs=1e-9)


@pytest.mark.parametrize(
    ("size", "airtimes_ms"),
    [(8, (56.576, 370.688, 1482.752)), (32, (92.416, 575.488, 2138.112)), (51, (118.016, 698.368, 2793.472))],
)
def test_airtime_includes_the_lorawan_overhead(size, airtimes_ms):
    links = [LINKS[f"lora-eu868-sf{factor}"] for factor in (7, 10, 12)]
    assert [1000 * link.airtime_s(size) for link in links] == pytest.approx(airtimes_ms, abs=1e-9)


def test_the_largest_us915_frames_stay_within_the_dwell_time():
    links = [link for name, link in LINKS.items() if "us915" in name]
    assert len(links) == 4
    assert all(0.35 < link.airtime_s(link.payload_bytes) <= 0.4 for link in links)


def test_a_lorawan_device_sends_nothing_until_its_receive_window_at_six_seconds_has_closed():
    link = LINKS["lora-us915-sf7"]
    assert link.min_interval_s(8) == pytest.approx(0.056576 + 6 + 7 * 4096 / 500_000)


def test_ble_sends_a_long_frame_in_packets():
    assert LINKS["ble"].airtime_s(244) == pytest.approx(2088e-6)
    assert LINKS["ble"].airtime_s(245) == pytest.approx((2088 + 144) * 1e-6)


def test_a_mix_of_links_assigns_every_device_to_one_link():
    groups = FleetSpec(103, 1, parse_links("lora-eu868-sf7=3, LORA-EU868-SF12")).groups()
    assert [(link.name, count) for link, count in groups] == [("lora-eu868-sf7", 77), ("lora-eu868-sf12", 26)]
    assert [count for _, count in FleetSpec(8, 1, parse_links("lora-us915-mix")).groups()] == [2, 2, 2, 2]
    assert [count for _, count in FleetSpec(1, 1, parse_links("lora-eu868-mix")).groups()] == [1]


@pytest.mark.parametrize("text", ["", "wifi", "lora-us915-sf12", "ble-mix", "ble=0", "ble=x", "ble=nan", "ble,"])
def test_an_unknown_link_or_share_is_refused(text):
    with pytest.raises(BitfleetError, match=r"there is no link|the share of ble"):
        parse_links(text)


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(1, 30)), min_size=1, max_size=20))
def test_a_frame_collides_if_and_only_if_it_overlaps_another(frames):
    frames.sort()
    medium, random = Medium(len(frames), 1, collides=True, loss=0, max_wait_s=0), np.random.default_rng(0)
    for device, (start, length) in enumerate(frames):
        medium.send(device, float(start), float(length), random)
    overlaps = [
        sum(start < other_start + other_length and other_start < start + length for other_start, other_length in frames)
        for start, length in frames
    ]
    assert medium.outcomes.tolist() == [COLLIDED if count > 1 else DELIVERED for count in overlaps]


def test_frames_on_a_plain_link_take_turns_until_the_wait_is_too_long():
    medium, random = Medium(4, 1, collides=False, loss=0, max_wait_s=2.5), np.random.default_rng(0)
    assert [medium.send(device, 0.0, 1.0, random) for device in range(3)] == [0, 1, 2]
    medium.send(3, 0.0, 1.0, random)
    assert medium.outcomes.tolist() == [DELIVERED, DELIVERED, DELIVERED, CROWDED_OUT]
