"""The radio medium that a link's devices share, and the event loop that replays a whole fleet on it in virtual time.

Frames are handled in order of their start times, so a channel only has to remember the frame that ends last. The loop
keeps a heap of devices and stores no frames: memory grows with the number of devices, and time with that of frames.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.kernels.jit import kernel
from bitfleet._firmware_sim.links import Load

DELIVERED, COLLIDED, LOST, CROWDED_OUT = range(4)
"""What can become of a frame. It is crowded out if it would wait for a busy channel for longer than `max_wait_s`."""

_FRAMES_PER_KERNEL_CALL = 4_000_000


class Medium:
    """The channels of one link."""

    def __init__(self, devices: int, channels: int, *, collides: bool, loss: float, max_wait_s: float) -> None:
        outcomes = np.zeros(devices + 1, np.int8)  # In a replay, the last sender stands for all devices' reports.
        self.outcomes = outcomes[:-1]
        """The outcome of each device's last frame. A collision can change it until that frame has ended."""
        self._state = (np.full(channels, -np.inf), np.zeros(channels, np.int64), outcomes)
        self._rules = (collides, float(loss), float(max_wait_s))

    def send(self, device: int, start_s: float, busy_s: float, random: np.random.Generator) -> float:
        """Transmit one frame, and return how many seconds it waits for a free channel."""
        return _send(self._state, self._rules, device, start_s, busy_s, random.random(), random.random())

    def replay(
        self,
        gaps_s: Floats,
        busy_s: Floats,
        labels: Ints,
        reports: Load,
        clock_scales: Floats,
        until_s: float,
        random: np.random.Generator,
    ) -> tuple[Ints, Ints, float, float]:
        """Make every device repeat one trace of frames, each from a random phase and with its own clock drift.

        For each frame of the trace, `gaps_s` is the time until the next frame, `busy_s` the time for which it occupies
        its channel, and `labels` the class that the gateway gives it. Each device's `reports` take up the
        channels too, but are not counted. Returns four things:

        - shaped (frames, outcomes), how often each frame had each outcome;
        - shaped (frames, labels + 1), how often each label was the gateway's latest after that frame, where the last
          column counts the times that it had received none yet;
        - the total wait of the delivered frames for a free channel, and the longest such wait.
        """
        n_frames, n_devices = len(gaps_s), len(clock_scales)
        outcome_counts = np.zeros((n_frames, 4), np.int64)
        label_counts = np.zeros((n_frames, labels.max() + 2), np.int64)
        wait_totals_s = np.zeros(2)
        gap_ends_s = np.cumsum(gaps_s)
        phases_s = random.random(n_devices) * gap_ends_s[-1]
        previous = np.searchsorted(gap_ends_s, phases_s)
        starts_s, positions = (gap_ends_s[previous] - phases_s) * clock_scales, (previous + 1) % n_frames
        waits_s, latest_labels = np.full(n_devices, -1.0), np.full(n_devices, -1)
        trace = (gaps_s, busy_s, labels)
        devices = (starts_s, positions, clock_scales, waits_s, latest_labels)
        report_times_s = np.full(3, np.inf)
        if others_per_s := (n_devices - 1) * reports.frames_per_s:
            report_times_s[:] = 0.5 / others_per_s, 1 / others_per_s, reports.busy_share / reports.frames_per_s
        counts = (outcome_counts, label_counts, wait_totals_s)
        # Ctrl-C cannot interrupt a kernel, so the kernel returns to Python at intervals.
        for pause_s in *np.arange(0, until_s, _FRAMES_PER_KERNEL_CALL * gaps_s.mean() / n_devices)[1:], np.inf:
            seed = int(random.integers(1 << 32))
            _replay(self._state, self._rules, trace, devices, report_times_s, (pause_s, float(until_s)), seed, counts)
        return outcome_counts, label_counts, wait_totals_s[0], wait_totals_s[1]


State = tuple[Floats, Ints, NDArray[np.int8]]
"""When each channel becomes free, which device occupies it until then, and each device's last outcome."""
Rules = tuple[bool, float, float]
"""The medium's `collides`, `loss` and `max_wait_s`."""


@kernel
def _send(
    state: State, rules: Rules, device: int, start_s: float, busy_s: float, channel_random: float, loss_random: float
) -> float:
    """The two random numbers are uniform from 0 to 1."""
    free_s, senders, outcomes = state
    collides, loss, max_wait_s = rules
    outcomes[device] = LOST if loss_random < loss else DELIVERED
    channel = int(channel_random * len(free_s))
    wait_s = 0.0 if collides else max(0.0, free_s[channel] - start_s)
    if wait_s > max_wait_s:
        outcomes[device] = CROWDED_OUT
        return 0.0
    if collides and start_s < free_s[channel]:
        outcomes[device] = outcomes[senders[channel]] = COLLIDED
    if start_s + wait_s + busy_s > free_s[channel]:
        free_s[channel], senders[channel] = start_s + wait_s + busy_s, device
    return wait_s


@kernel
def _replay(
    state: State,
    rules: Rules,
    trace: tuple[Floats, Floats, Ints],
    devices: tuple[Floats, Ints, Floats, Floats, Ints],
    report_times_s: Floats,
    limits_s: tuple[float, float],
    seed: int,
    counts: tuple[Ints, Ints, Floats],
) -> None:
    """`report_times_s` holds the start of the fleet's next report, the gap between two, and the length of one."""
    gaps_s, busy_s, labels = trace
    starts_s, positions, clock_scales, waits_s, latest_labels = devices
    pause_s, until_s = limits_s
    outcome_counts, label_counts, wait_totals_s = counts
    np.random.seed(seed)
    heap = [(starts_s[device], device) for device in range(len(clock_scales))]
    heapq.heapify(heap)
    while heap[0][0] < pause_s:
        now_s, device = heap[0]
        while report_times_s[0] < min(now_s, until_s):
            _send(state, rules, len(clock_scales), report_times_s[0], report_times_s[2], np.random.random(), 1.0)
            report_times_s[0] += report_times_s[1]
        if waits_s[device] >= 0:  # The device has sent a frame, which has ended by now, so its outcome is final.
            frame, outcome = positions[device], state[2][device]
            outcome_counts[frame, outcome] += 1
            if outcome == DELIVERED:
                latest_labels[device] = labels[frame]
                wait_totals_s[0] += waits_s[device]
                wait_totals_s[1] = max(wait_totals_s[1], waits_s[device])
            label_counts[frame, latest_labels[device]] += 1
            positions[device] = frame + 1 if frame + 1 < len(gaps_s) else 0
        starts_s[device] = np.inf
        if now_s < until_s:
            frame = positions[device]
            waits_s[device] = _send(state, rules, device, now_s, busy_s[frame], np.random.random(), np.random.random())
            starts_s[device] = now_s + gaps_s[frame] * clock_scales[device]
        heapq.heapreplace(heap, (starts_s[device], device))
