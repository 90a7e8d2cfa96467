"""What a device may be called, and the patterns that select devices."""

import fnmatch
import re
from collections.abc import Callable, Iterable

MAX_NAME_BYTES = 128


def is_valid_device_name(name: str) -> bool:
    return 0 < len(name.encode()) <= MAX_NAME_BYTES


def glob_matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """A function that tests whether a name matches any of these shell patterns."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match
