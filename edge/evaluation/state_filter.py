"""The kernel that turns many devices' windows into changes of state. `smoothing.py` prepares its arguments.

It is the forward filter of a hidden Markov model, whose states are the classes and, last, `unknown`. A device's belief
holds each state's probability. For every window, the filter first adds each state's rate of entry, which depends on how
long the published state has lasted, and then multiplies by the window's evidence. Errors come in runs, so a window's
probabilities are floored and tempered before they count as evidence.

The floor and the bounds on the rates are chosen together, so that from a settled state:

- one window changes nothing, unless it is clear and one of the two classes is brief;
- two windows at a confidence of 0.999 change the state, unless that would be to go back to the previous one;
- three labels that a device chose change it;
- three windows that are far from every class give `unknown`, and two do not.

The settings were chosen on people held out from the training rows of the sets in benchmarks/states.py.
"""

from typing import Any, TypeAlias

import numpy as np

from bitfleet._edge.arrays import Array, Floats, Ints
from bitfleet._edge.evaluation.window_scores import rounded_confidence
from bitfleet._edge.kernels.jit import inner_kernel, kernel

NONE = -1
LAPSED = -2
"""Stands for `unknown` in a change of state, if the windows are familiar but agree on no class."""

MEMORY = np.dtype(
    [
        ("candidate_since", "f8"),
        ("lapsed_at", "f8"),  # when the state had been unsupported for long enough to lapse
        ("last_time", "f8"),
        ("usual_gap_s", "f4"),  # the longest recent time between two windows; NaN until there have been two
        ("age", "f4"),  # of the state, in lengths of a window
        ("unsupported", "f4"),  # rises with each window that votes against the state, and falls with each other one
        ("run", "f4"),  # the weight of the newest run of windows with one vote
        ("clear", "f4"),  # the weight of those at its end that were clear
        ("weighed", "f4"),  # the weight of all the evidence since the last long gap
        ("state", "i2"),
        ("previous", "i2"),
        ("candidate", "i2"),  # a label that leads, but whose hold time has not yet passed
        ("last_label", "i2"),
        ("last_vote", "i2"),
        ("lapsed", "i2"),  # 1 if the state is `unknown` only for want of a label that wins
    ],
    align=True,
)
"""The start of a device's memory. Its belief follows as float32, or with a majority vote its newest votes."""
_HEADER_BYTES = MEMORY.itemsize
Record: TypeAlias = Any

RULE = np.dtype([(name, "f8") for name in ("hold_s", "min_confidence", "median", "shape", "min_rate", "max_rate")])
"""What is fixed for one state. The rates bound its probability of entry in one window. `median` is NaN if unknown."""

_PROBABILITY_FLOOR = 0.005
_LABEL_EVIDENCE = 1 / 14  # what the other classes get from a label that a device chose
_MAX_UNFAMILIAR_EVIDENCE = 12.0
_FORGETTING = 0.14  # the share of a rival's belief that is lost in each window
_CHANGE_RATE = 0.022  # the other classes' rates of entry together, if the state's duration is not known
_RECOVERY_RATE = 0.03  # each class's rate of entry from `unknown`
_THRESHOLD = 0.72
_RETURN_THRESHOLD = 0.97  # for going back to the previous class early, which is how a state flaps between two alike
_BRIEF, _CLEAR = 2.0, 0.8  # a brief class lasts at most this many lengths, and a clear window has this confidence
_LONG_RUN = 5  # this many windows in a row with one vote are enough, however doubtful each is
_FIRST_RUN = 3  # and this many are enough for a class while no other class is the state
_LAPSE_WINDOWS = 12  # a state lapses once this many windows have gone against it
_SUPPORT = 3  # a window for the state makes up for this many of those
_GAP_WINDOWS = 10  # after a gap of this many usual ones, the evidence from before it is dropped


@kernel
def update(
    memories: Array,
    frames: Ints,
    times: Floats,
    indices: Ints,
    probabilities: Floats,
    novelty: Floats,
    rule_table: Floats,
    settings: tuple[int, bool, float, float],
) -> Floats:
    """Add the frames' windows to the devices' memories, in order, and return the changes of state.

    `memories` has a row of bytes for each device. `frames` has five numbers for each frame: its device's row, its first
    row in `times`, `indices`, `probabilities` and `novelty`, its number of windows, how many of those can be believed,
    and whether it was sent on change. A window with a fault has infinite novelty.

    A change is a row of the frame, the window within it, the new state or LAPSED, and the time since which it has led.
    """
    votes, chosen_by_device, window_s, hop = settings
    rules, unknown = rule_table.view(RULE), probabilities.shape[1]
    changes, n_changes = np.empty((len(times), 4)), 0
    for frame in range(len(frames) // 5):
        device, first_row, windows, believed, on_change = frames[5 * frame : 5 * frame + 5]
        memory = memories[device, :_HEADER_BYTES].view(MEMORY)[0]
        belief = memories[device, _HEADER_BYTES:].view(np.float32)[: votes or unknown + 1]
        for window in range(windows):
            row = first_row + window
            time, label, step = times[row], indices[row], hop
            if not votes and window_s:
                step = max(_gap_s(memory, belief, time, hop * window_s) / window_s, hop)
            # Windows that overlap by over half say much the same, so they share one window's weight.
            weight = 1.0 if votes else min(2 * step, 1.0)
            memory.age += step
            confidence = rounded_confidence(probabilities[row, label])
            unfamiliar = window >= believed or novelty[row] > 1
            vote = unknown if unfamiliar else label if confidence >= rules[label].min_confidence else NONE
            # A fault may be a knock, so the gateway decides when it has lasted long enough to set the state.
            is_sound = window < believed and novelty[row] < np.inf
            is_new = is_sound and label != memory.last_label
            if vote != memory.last_vote:
                memory.run, memory.clear = 0, 0
            memory.last_label, memory.last_vote = label if is_sound else NONE, vote
            memory.run += weight
            memory.clear = memory.clear + weight if vote == label and confidence >= _CLEAR else 0

            if window >= believed or (on_change and (is_new or not (unfamiliar or label == memory.state))):
                state, since = unknown if unfamiliar else label, time
                settle(belief, state, votes)
                memory.candidate = NONE
            else:
                if votes:
                    leads = _count_vote(belief, vote)
                else:
                    _weigh(memory, belief, rules, vote, probabilities[row], novelty[row], step, chosen_by_device)
                    leads = vote != NONE and _is_convincing(memory, belief, rules, vote)
                state, since = _decide(memory, belief, rules, vote, leads, time, weight, votes)
            if state != NONE and state != (LAPSED if memory.lapsed else memory.state):
                _enter(memory, unknown if state == LAPSED else state, state == LAPSED)
                change = changes[n_changes]
                change[0], change[1], change[2], change[3] = frame, window, state, since
                n_changes += 1
    return changes[:n_changes]


@inner_kernel
def _enter(memory: Record, state: int, lapsed: bool) -> None:
    if state != memory.state:
        memory.previous, memory.state, memory.candidate, memory.age = memory.state, state, NONE, 0
    memory.lapsed, memory.unsupported = lapsed, 0


@inner_kernel
def _gap_s(memory: Record, belief: Floats, time: float, hop_s: float) -> float:
    """The time since the device's previous window. An unusually long one ends the evidence that was building up."""
    gap_s, memory.last_time = time - memory.last_time, time
    if not gap_s > 0:
        return 0.0
    if gap_s > _GAP_WINDOWS * memory.usual_gap_s:
        settle(belief, memory.state, 0)
        memory.candidate, memory.last_vote, memory.weighed = NONE, NONE, 0
    fading_s = 0.9 * memory.usual_gap_s
    memory.usual_gap_s = fading_s if fading_s > max(gap_s, hop_s) else max(gap_s, hop_s)
    return float(gap_s)


@kernel
def settle(belief: Floats, state: int, votes: int) -> None:
    """Drop all the evidence but for this state."""
    for index in range(len(belief)):
        belief[index] = NONE if votes else _settled(index, state, len(belief) - 1)


@inner_kernel
def _settled(index: int, state: int, unknown: int) -> float:
    """The belief in `index` when there is no evidence but the state. With no state, the classes are equally likely."""
    return (index != unknown) / unknown if state == NONE else 1.0 * (index == state)


@inner_kernel
def _count_vote(recent_votes: Floats, vote: int) -> bool:
    """Add a vote, and return whether its label has a majority."""
    for index in range(len(recent_votes) - 1):
        recent_votes[index] = recent_votes[index + 1]
    recent_votes[-1] = vote
    return vote != NONE and _share(recent_votes, vote, len(recent_votes)) > 0.5


@inner_kernel
def _share(belief: Floats, state: int, votes: int) -> float:
    """A state's probability, or its share of the votes."""
    if not votes:
        return float(belief[state])
    count = 0
    for vote in belief:
        count += vote == state
    return count / votes


@inner_kernel
def _weigh(
    memory: Record,
    belief: Floats,
    rules: Array,
    vote: int,
    probabilities: Floats,
    novelty: float,
    step: float,
    chosen_by_device: bool,
) -> None:
    """One step of the forward filter."""
    state, unknown, weight = memory.state, len(probabilities), min(2 * step, 1.0)
    if vote == NONE:  # the window is no evidence, and what came before it fades
        for index in range(len(belief)):
            belief[index] += weight * (_settled(index, state, unknown) - belief[index]) / 4
        return
    memory.weighed += weight
    rate = _CHANGE_RATE / max(unknown - 1, 1)
    if state != NONE and rules[state].median > 0:
        overdue = (memory.age / rules[state].median) ** rules[state].shape
        hazard = rules[state].shape / memory.age * overdue / (1 + overdue)
        rate = hazard * step / weight / max(2 * (unknown - 1), 1)
    total = 0.0
    for index in range(len(belief)):
        if index == unknown:
            odds = (novelty * novelty) ** 2
            evidence = min(3 * odds, _MAX_UNFAMILIAR_EVIDENCE) if vote == unknown else min(max(0.7 * odds, 0.2), 0.5)
        elif vote in (index, unknown):
            evidence = 1.0
        elif chosen_by_device:
            evidence = _LABEL_EVIDENCE
        else:
            # A class with a minimum confidence gains only from the windows that reach it.
            probability = 0.0 if rules[index].min_confidence and index != state else probabilities[index]
            ratio = (probability + _PROBABILITY_FLOOR) / (probabilities[vote] + _PROBABILITY_FLOOR)
            evidence = min(np.sqrt(ratio * np.sqrt(ratio)), 1.0)  # tempered, to the power of 3/4
        entry = _RECOVERY_RATE if state == unknown else min(max(rate, rules[index].min_rate), rules[index].max_rate)
        prior = belief[index] * (1 - weight * _FORGETTING * (index != state)) + weight * entry
        belief[index] = prior * (evidence if weight == 1 else evidence**weight)
        total += belief[index]
    for index in range(len(belief)):
        belief[index] /= total


@inner_kernel
def _is_convincing(memory: Record, belief: Floats, rules: Array, vote: int) -> bool:
    """Whether the evidence is enough to make the window's label the state."""
    state, unknown = memory.state, len(rules) - 1
    median = np.nan if state == NONE else rules[state].median
    is_brief = median <= _BRIEF or rules[vote].median <= _BRIEF
    enough = _LONG_RUN if vote == unknown or NONE < state < unknown else _FIRST_RUN
    if (is_brief and memory.clear >= 1) or (memory.run >= enough and belief[vote] < _RETURN_THRESHOLD):
        settle(belief, vote, 0)
        return True
    if state == NONE and memory.weighed < 2:
        return False
    is_return = vote == memory.previous and vote != unknown and memory.age < median
    return bool(belief[vote] >= (_RETURN_THRESHOLD if is_return else _THRESHOLD))


@inner_kernel
def _decide(
    memory: Record, belief: Floats, rules: Array, vote: int, leads: bool, time: float, weight: float, votes: int
) -> tuple[int, float]:
    """Apply the hold times, and let a state lapse. Returns a new state or NONE, and the time since which it has led.

    `unknown` lapses too, once its windows are familiar, and the same count in reverse makes it unfamiliar again.
    """
    state, unknown = memory.state, len(rules) - 1
    if memory.candidate != NONE and _share(belief, memory.candidate, votes) <= 0.5:
        memory.candidate = NONE
    if leads and vote != state:
        if vote != memory.candidate:
            memory.candidate, memory.candidate_since = vote, time
        if time - memory.candidate_since >= rules[vote].hold_s:
            return vote, memory.candidate_since
    if min(vote, state) == NONE:
        return NONE, time
    limit = max(_LAPSE_WINDOWS, 2 * votes)
    if memory.unsupported < limit:
        memory.lapsed_at = time
    against = weight * (-_SUPPORT if vote == state else 1)
    memory.unsupported = min(max(memory.unsupported + (-against if memory.lapsed else against), 0), limit)
    # A label that was already waiting out its hold time is left to finish it.
    is_awaited = memory.candidate != NONE and memory.candidate_since <= memory.lapsed_at
    if memory.unsupported < limit or is_awaited or time - memory.lapsed_at < rules[unknown].hold_s:
        return NONE, time
    if memory.candidate == NONE and state != unknown:
        settle(belief, unknown, votes)
    return unknown if memory.lapsed else LAPSED, memory.lapsed_at
