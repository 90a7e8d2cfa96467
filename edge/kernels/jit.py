"""How every kernel is compiled: without the interpreter lock, and cached on disk until any kernel's source changes."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import caching
from numba.core.runtime import rtsys

P = ParamSpec("P")
R = TypeVar("R")

_EDGE = Path(__file__).parent.parent


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function whose results must be the same on every machine."""
    return _compiled(function, set())


def inner_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Like `kernel`, for one that is called in another's loop and makes no array, so need not count references."""
    return _compiled(function, set(), _nrt=False)


def training_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a floating-point function that only trains, so its sums may be reordered into SIMD instructions."""
    return _compiled(function, {"reassoc", "contract", "nsz", "arcp"})


def _compiled(function: Callable[P, R], fastmath: set[str], **options: bool) -> Callable[P, R]:
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath, **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so the kernel is compiled at each start
        dispatcher._cache = _disk_cache(function)
    return cast("Callable[P, R]", dispatcher)


def _disk_cache(function: Callable[..., Any]) -> Any:
    """numba's cache, valid only for the sources that it was compiled from.

    numba itself checks the time and size of one file. But a compiled kernel also holds the kernels and constants that
    it takes from other files, all of which lie in `edge`. This uses numba's internals, so pyproject.toml bounds
    numba's version.
    """
    disk_cache, stamp = FunctionCache(function), _digest(_EDGE) + _digest(Path(inspect.getfile(function)))
    disk_cache._cache_file = _CacheFiles(disk_cache.cache_path, disk_cache._impl.filename_base, stamp)
    return disk_cache


class FunctionCache(caching.FunctionCache):
    """Loads a kernel without importing the rest of numba's compiler, which takes 12 MB. Compiling imports it anyway."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)


class _CacheFiles(caching.IndexDataCacheFile):
    """One kernel's files. A file that is stale, or that a power cut has damaged, counts as absent."""

    def save(self, key: Any, data: Any) -> None:
        # numba writes the index first, so after an interruption a fresh index can point to old data.
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling can raise anything
            stamp, saved_key, data = super().load(key)
            if (stamp, saved_key) == (self._source_stamp, key):
                return data
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


@cache
def _digest(path: Path) -> bytes:
    """The hash of a source file, or of all those under a folder."""
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).digest()
