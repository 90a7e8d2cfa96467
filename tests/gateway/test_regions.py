import pytest

from bitfleet._edge.link.regions import REGIONS, UNKNOWN_REGION, find_region


@pytest.mark.parametrize(
    ("name", "megahertz", "spreading_factor", "size"),
    [
        ("", 868.1, 7, 222),
        ("", 868.1, 9, 115),
        ("", 867.1, 12, 51),
        ("", 868.1, None, 51),
        ("", 903.9, 10, 222),  # US915 answers at 500 kHz
        ("", 923.2, 10, 11),  # AS923, AU915 or KR920
        ("au915_1", 923.2, 10, 222),
        ("AU_915_928", 917.0, 12, 33),
        ("my region", 0, 9, 53),
        ("", 0, None, 11),
    ],
)
def test_a_downlinks_limit_follows_the_region_and_the_uplinks_data_rate(name, megahertz, spreading_factor, size):
    assert find_region(name, megahertz * 1e6).max_bytes(spreading_factor) == size


def test_a_downlink_is_charged_for_the_window_in_which_it_would_use_more_of_the_duty_cycle():
    eu868 = REGIONS["eu868"]
    assert eu868.duty_s(222, 7) == pytest.approx(36.4, abs=0.5)  # 0.36 s at 1%
    assert eu868.duty_s(4, 7) == pytest.approx(11.6, abs=0.1)  # 1.16 s at SF12 and 10%
    assert REGIONS["us915"].duty_s(222, 7) == 0 < UNKNOWN_REGION.duty_s(11, 7)
