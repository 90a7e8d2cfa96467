"""Reading a text file, which may be gzipped, in chunks."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal, Protocol

from bitfleet._edge.errors import BitfleetError

MAX_BYTES = 4 * 2**30
"""The most input that a command reads, after decompression."""
CHUNK_CHARACTERS = 2**23
_MAX_LINES_IN_A_CELL = 100
_BLOCK_BYTES = 2**20


class Readable(Protocol):
    """A path, or a member of an archive. Its `str` is the name for messages."""

    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...


def read_text(file: Readable, encoding: str | None = None, limit: int = MAX_BYTES) -> Iterator[str]:
    """Yield the file's text in large chunks, each of which ends at the end of a row."""
    lines = 0
    try:
        sample = _measure_and_sample(file, limit)
        encoding = encoding or _encoding_of(sample)
        codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8", "utf_8") else encoding
        with _unpacked(file) as binary, io.TextIOWrapper(binary, codec) as stream:
            while chunk := stream.read(CHUNK_CHARACTERS) + stream.readline(CHUNK_CHARACTERS):
                for _ in range(_MAX_LINES_IN_A_CELL):  # a quoted cell may hold line breaks
                    if '"' not in chunk or chunk.count('"') % 2 == 0 or not (more := stream.readline(2**16)):
                        break
                    chunk += more
                yield chunk
                lines += chunk.count("\n")
    except UnicodeDecodeError as error:
        line = lines + error.object.count(b"\n", 0, error.start) + 1
        raise BitfleetError(
            f"{file}, line {line}: not {encoding} text; name its encoding, as in --encoding shift-jis"
        ) from None
    except LookupError:
        raise BitfleetError(f'--encoding "{encoding}" is not a known encoding') from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise BitfleetError(f"{file}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def check_unpacked(place: object, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise BitfleetError(f"{place}: it unpacks to more than the limit of {amount}")


@contextmanager
def _unpacked(file: Readable) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with file.open("rb") as stream:
        yield gzip.GzipFile(fileobj=stream) if str(file).lower().endswith(".gz") else stream


def _measure_and_sample(file: Readable, limit: int) -> bytes:
    """Refuse a file past the limit before any of it is kept, and return its first lines that are not all ASCII."""
    size, sample = 0, b""
    with _unpacked(file) as stream:
        while block := stream.read(_BLOCK_BYTES):
            check_unpacked(file, size := size + len(block), limit)
            if not sample and not block.isascii():
                sample = block + stream.readline(_BLOCK_BYTES)
    return sample + b"\n" * (len(sample) % 2)  # UTF-16 comes in pairs of bytes


def _encoding_of(sample: bytes) -> str:
    if not sample:
        return "utf-8"
    from charset_normalizer import from_bytes

    # A table has too few words to tell one code page from another, so only the usual encodings are candidates.
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, language_threshold=2)
    return min((match.encoding for match in matches), key="cp1252".__eq__, default="utf-8")
