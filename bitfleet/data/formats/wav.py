"""WAV files, including those whose recorder stopped before it could complete the header."""

import io
import struct
import warnings

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile
from bitfleet.data.source import ReadLog, Source, check_finite, check_size


def read_wav(file: DataFile, log: ReadLog) -> Source:
    """Read samples as a fraction of full scale, whatever their bit depth."""
    from scipy.io import wavfile

    check_size(file, file.size // 4)  # no usual sample is wider
    try:
        with warnings.catch_warnings(action="ignore"):  # scipy warns of each chunk that it skips
            rate_hz, samples = wavfile.read(_with_true_sizes(file, log))
    except (ValueError, TypeError, struct.error, ZeroDivisionError, UnboundLocalError) as error:
        raise BitfleetError(f"{file}: cannot be read as WAV: {error}") from None
    check_size(file, samples.size)
    values = (samples[:, None] if samples.ndim == 1 else samples).astype(np.float32)
    if samples.dtype.kind in "iu":
        values /= 2.0 ** (8 * samples.itemsize - 1)
        values -= samples.dtype.kind == "u"
    log.time = "the WAV header"
    return Source(file.path, check_finite(file, values), rate_hz=rate_hz, continuous=True, audio=True)


def _with_true_sizes(file: DataFile, log: ReadLog) -> io.BytesIO:
    """The file up to its last whole frame, with a header that says so."""
    stream = io.BytesIO(data := file.location.read_bytes())
    position, frame_bytes = 12, 1
    while data.startswith(b"RIFF") and position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"fmt ":
            (frame_bytes,) = struct.unpack_from("<H", data, position + 12)
        elif name == b"data":
            present = len(data) - position
            if not 0 < size <= present:
                log.notes.append(f"{file} is cut short or was never finalised; the samples that it holds were read")
                size = present
            size -= size % frame_bytes
            for offset, value in (4, position + size - 8), (position - 4, size):
                stream.seek(offset)
                stream.write(struct.pack("<I", value))
            break
        position += size + size % 2
    stream.seek(0)
    return stream
