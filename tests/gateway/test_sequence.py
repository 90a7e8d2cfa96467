import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitfleet._gateway.routing.sequence import SequenceTracker
from bitfleet._gateway.traffic import FrameOrder


def feed(sequence, numbers, boot=0, salt=b"", time=0, **flags):
    return [sequence.observe(boot, seq % 65536, salt + b"%d" % seq, time, **flags) for seq in numbers]


@given(start=st.integers(1, 65535), seed=st.integers(0, 999))
def test_the_loss_count_is_exact_under_loss_reordering_repeats_and_wrap(start, seed):
    rng = random.Random(seed)
    kept = [seq for seq in range(start + 1, start + 400) if rng.random() > 0.2]
    repeats = rng.sample(kept, 30)
    arriving = [start, *sorted(kept + repeats, key=lambda seq: seq + rng.uniform(0, 50))]
    orders = feed(sequence := SequenceTracker(), arriving)
    assert sequence.faults == (kept[-1] - start - len(kept), 30, 0)
    fresh = [seq for seq, order in zip(arriving, orders, strict=True) if order is FrameOrder.NEXT]
    assert fresh == sorted(set(fresh))


@pytest.mark.parametrize("reached", [5, 100, 300, 40_000, 64_000])
@pytest.mark.parametrize("boot", [0, 1])
def test_a_reboot_counts_no_loss_with_or_without_a_boot_counter(reached, boot):
    feed(sequence := SequenceTracker(), range(reached - 5, reached))
    assert feed(sequence, range(400), boot, b"after") == [FrameOrder.NEXT] * 400
    assert sequence.faults == (0, 0, 1)


def test_a_frame_from_before_a_reboot_is_late_and_not_a_second_reboot():
    feed(sequence := SequenceTracker(), [0, 1, 3])
    feed(sequence, [0, 1], boot=1)
    assert feed(sequence, [2]) + feed(sequence, [4]) + feed(sequence, [2], boot=1) == [
        FrameOrder.LATE,
        FrameOrder.LATE,
        FrameOrder.NEXT,
    ]
    assert sequence.faults == (0, 0, 1)


def test_one_very_old_frame_does_not_make_the_later_frames_count_as_lost():
    feed(sequence := SequenceTracker(), [*range(1000), 3, 1000, 1001])
    assert sequence.faults == (0, 0, 0)


def test_every_frame_of_a_long_redelivery_is_a_duplicate():
    feed(sequence := SequenceTracker(), range(900))
    assert feed(sequence, range(900), redelivered=True) == [FrameOrder.REPEAT] * 900
    assert sequence.faults == (0, 900, 0)


def test_a_long_gap_is_counted():
    feed(sequence := SequenceTracker(), [200, 5201])
    assert sequence.faults == (5000, 0, 0)
