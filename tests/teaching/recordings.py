"""Recordings made without a broker, and a recorder on a thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import bitfleet
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind
from bitfleet.recording.file import ReceivedFrame, RecordingStart, create

NOON = 1_800_014_400.0
"""2027-01-15 12:00:00 UTC."""


def frames_of(model, codes, per_frame=1, **header):
    codec = PayloadCodec(model)
    parts = (codes[at : at + per_frame].tobytes() for at in range(0, len(codes), per_frame))
    return [Frame(codec.code_kind, codec.encoder_id, seq, body, **header) for seq, body in enumerate(parts)]


def received_from(device, frames, every_s=10.0, uncertain=()):
    """The frames as received at intervals of `every_s`, the first of them that long after noon."""
    return [ReceivedFrame(device, NOON + (i + 1) * every_s, i in uncertain, frame) for i, frame in enumerate(frames)]


def save(path, received, label="", started=NOON):
    with create(path) as file:
        file.add([RecordingStart(started, label), *received])
    return path


def raw_frames(model, windows):
    codec, samples = PayloadCodec(model), model.encoder.signal.quantise(windows)[0]
    parts = (codec.write(FrameKind.RAW, window[None])[1] for window in samples)
    return [Frame(FrameKind.RAW, codec.encoder_id, seq, body) for seq, body in enumerate(parts)]


@contextmanager
def recorder(broker, path, **options):
    """Run `bitfleet.record` on a thread, and yield its future once it is listening."""
    listening = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        options = {"broker": broker.url, "seconds": 90, "progress": lambda _: listening.set()} | options
        future = pool.submit(bitfleet.record, path, **options)
        future.add_done_callback(lambda _: listening.set())
        listening.wait()
        yield future
