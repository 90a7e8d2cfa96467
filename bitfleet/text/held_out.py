"""Saying what validation held out, and what its figure therefore cannot show."""

from collections.abc import Sequence

from bitfleet._edge.evaluation.dataset import Unit
from bitfleet.text.phrases import listed

_NO_SUBJECT = "so this cannot show how a new person, animal or machine will do"
_SAME_RECORDINGS = "so this cannot show how a new recording, person, animal or machine will do"
_CAVEATS: dict[Unit, str] = {
    "groups": "This cannot show how a group unlike these will do, such as one at another site",
    "folders": f"A subject may be in several folders, {_NO_SUBJECT}; --group names the subject",
    "files": f"A subject may be in several files, {_NO_SUBJECT}; --group names the subject",
    "recordings": f"A subject may be in several recordings, {_NO_SUBJECT}; --group names the subject",
    "segments": f"Other segments of the same logs were trained on, {_SAME_RECORDINGS}",
    "runs": f"Other runs of the same log were trained on, {_SAME_RECORDINGS}",
    "stretches": "One unbroken run of a class cannot show how a new run will do; record each class at least twice",
    "examples": f"Others from the same source were trained on, {_NO_SUBJECT}; --group names the subject",
}


def caveat(unit: Unit, untested_classes: Sequence[object] = ()) -> str:
    """One or two sentences on what a score on held-out units of that kind does not cover."""
    untested = f"No window of {listed([str(name) for name in untested_classes], 6)} was scored. "
    return untested * bool(untested_classes) + _CAVEATS[unit]
