"""Scripts for driver.c. Each call states the answers that it expects, which come from the Python implementation."""

import struct
import subprocess
import zlib
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from landmarked import with_landmarks
from models import random_model, random_samples, random_tables
from trees import plain_scores, random_tree_model

from benchmarks.c_runtime import RUNTIME, STRICT
from bitfleet._edge.blob import image
from bitfleet._edge.board.tables import sensor_table
from bitfleet._edge.inference.blocks import Octaves
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._edge.link.range_coder import Codebook
from bitfleet._firmware_sim.export import ram_bytes

HERE = Path(__file__).parent
SOURCES = sorted(RUNTIME.glob("*.c"))
SANITISED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
CHECKED = ["-std=c99", "-pedantic", "-O1", *STRICT, *SANITISED]
CRC_RESIDUE = 0x2144DF1C  # of any bytes that end with their own CRC
OK, BAD_BLOB, LATER_VERSION, NEEDS_FLOATS, BAD_RAM, BAD_KIND, NO_WINDOW, OVER_LIMIT, BAD_FLASH = range(9)


def run(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, timeout=600, check=False, **options)
    assert process.returncode == 0, process.stderr.decode(errors="replace")[-3000:]
    return process


@contextmanager
def started(*command, stdin=subprocess.DEVNULL, **options):
    with subprocess.Popen(list(map(str, command)), stdin=stdin, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def number(value):
    return struct.pack("<i", value)


def length_prefixed(data):
    return number(len(data)) + data


def split_answers(output):
    answers, at = [], 0
    while at < len(output):
        (length,) = struct.unpack_from("<I", output, at)
        answers.append(bytes(output[at + 4 : at + 4 + length]))
        at += 4 + length
    return answers


class Script:
    """A sequence of calls into the C runtime, with their expected answers.

    `expected` holds each answer's name and bytes. Where the bytes are None, `check` returns the answer to the test.
    """

    def __init__(self):
        self.data, self.expected, self.model, self.classifier = bytearray(), [], None, True

    def call(self, letter, *arguments, **expected):
        for argument in ord(letter), *arguments:
            self.data += argument if isinstance(argument, bytes) else struct.pack("<I", int(argument) % 2**32)
        self.expect(**expected)
        return self

    def expect(self, **expected):
        for name, value in expected.items():
            self.expected.append((name, number(value) if isinstance(value, int | np.integer) else value))

    def load(self, blob, offset=0, channels=0, status=OK):
        """With `channels`, a table of that many sensors must follow the image."""
        self.call("L", offset, channels, length_prefixed(blob), load=status)

    def open(self, model, *, offset=0, sensors=(), classifier=True, exported=None):
        """Open a model in exactly the RAM that is stated for it, after checking that one byte less is refused.

        `exported` is the index of a model that was linked into the driver.
        """
        self.model, self.classifier = model, classifier
        if exported is None:
            blob = image(model, classifier=classifier)
            self.load(blob + sensor_table(blob, sensors), offset, len(sensors))
        else:
            self.call("M", exported)
        self.call("O", ram_bytes(model, classifier=classifier) - 1, status_a_byte_short=BAD_RAM)
        self.call("O", ram_bytes(model, classifier=classifier), status=OK)
        return self

    def push(self, counts, windows=None, saturated=None):
        """Push counts, and expect them to complete `windows`. By default the counts are themselves whole windows."""
        model = self.model
        windows = counts if windows is None else windows
        self.call("P", counts.size // model.encoder.signal.n_channels, counts.astype("<i4").tobytes())
        if not len(windows):
            return self
        features = model.encoder.features(windows)
        codes = model.encoder.codes(features)
        labels = model.classify(codes) if self.classifier else [-1] * len(codes)
        faults = model.faults(codes) if self.classifier and model.excused is not None else model.encoder.faults(codes)
        octaves = model.encoder.front_end.config.block(Octaves)
        stored = octaves.split(windows)[1] if octaves.levels else windows
        for i, code in enumerate(codes):
            scores = last_scores(model.tree, code).astype("<i4").tobytes() if self.classifier else b""
            self.expect(samples=stored[i].T.tobytes(), features=features[i].tobytes(), code=code.tobytes())
            self.expect(
                label=labels[i], fault=faults[i], scores=scores, saturated=0 if saturated is None else int(saturated[i])
            )
        return self

    def push_only(self, counts):
        """Push counts, and encode no window that they complete."""
        return self.call("p", counts.size // self.model.encoder.signal.n_channels, counts.astype("<i4").tobytes())

    def start(self, kind, *, boot=0, heartbeat_s=0, windows=255, status=OK):
        body_bytes = {FrameKind.LABEL: 1, FrameKind.FEATURES: 2 * self.model.encoder.n_features}.get(
            kind, self.model.code_bytes
        )
        self.call("S", kind, boot, heartbeat_s, windows * (8 + -(-body_bytes // 4) * 4), start=status)
        return self

    def queue(self, windows, times_ms, *, gaps=False):
        for window, time_ms in zip(windows, times_ms, strict=True):
            if gaps:
                self.call("G")
            self.push(window[None]).call("Q", time_ms, queue=OK)
        return self

    def frame(self, limit, now_ms, frame, *, waiting=0, dropped=0, peek=False):
        status = OVER_LIMIT if waiting and not frame else OK
        self.call("K" if peek else "F", limit, now_ms, frame=frame, status=status, waiting=waiting, dropped=dropped)
        return self

    def check(self, target):
        answers = split_answers(target(bytes(self.data) + number(0)))
        for index, ((name, expected), answer) in enumerate(zip(self.expected, answers, strict=False)):
            # A node may have fewer branches than there are classes.
            actual = answer[: len(expected)] if name == "scores" else answer
            assert expected is None or actual == expected, (
                f"answer {index}, {name}: {actual.hex()[:200]}, not {expected.hex()[:200]}"
            )
        assert len(answers) == len(self.expected)
        return [answer for (_, expected), answer in zip(self.expected, answers, strict=True) if expected is None]


def first_sensor_table(blob, sensors):
    """The table of exact conversions, without that of the quick ones which follows it."""
    tables = sensor_table(blob, sensors)
    return next(tables[:end] for end in range(5, len(tables)) if zlib.crc32(blob[-4:] + tables[:end]) == CRC_RESIDUE)


def last_scores(tree, code):
    """The branch scores at the last node that a code reaches."""
    at = tree.n_classes
    while at >= tree.n_classes:
        node = tree.nodes[at - tree.n_classes]
        scores = plain_scores(node, code, tree.features)
        at = node.branches[scores.argmax()]
    return scores


def python_frame(model, kind, windows, seq=0, **options):
    codec = PayloadCodec(model)
    kind, body = codec.write(codec.code_kind if kind == FrameKind.BITS else kind, windows)
    return pack_frame(Frame(kind, codec.id(kind), seq, body, **options))


def extreme_samples(signal, seed=0):
    """Windows at full scale, constant, or nearly so."""
    rng, shape = np.random.default_rng(seed), (signal.window, signal.n_channels)
    t = np.arange(signal.window)[:, None] + np.zeros(shape, int)
    highs = [t < 0, t >= 0, t % 2 == 0, t // 2 % 2 == 0, t == 0, t != t[-1], 2 * t < len(t), rng.random(shape) < 0.5]
    tones = [32767 * np.sign(np.sin(t * rng.uniform(0, 3, shape[1]) + 1)), 32767 * np.sin(t * np.pi / 4 + np.pi / 4)]
    quiet = [np.zeros(shape), rng.integers(-1, 1, shape), 32767 - (t == 1)]
    return np.array([np.where(high, 32767, -32768) for high in highs] + tones + quiet).astype(np.int16)


def with_codebook(model, seed=0):
    """Add a codebook whose priors favour codes that the model really makes, so that some frames compress."""
    rng = np.random.default_rng(seed)
    codes = model.encoder.codes(model.encoder.features(random_samples(model.encoder.signal, rng.integers(1, 20), seed)))
    signs = 2 * np.unpackbits(codes, axis=1, count=model.bits, bitorder="little").astype(int) - 1
    return replace(model, codebook=Codebook(signs * rng.integers(-1, 8, signs.shape), int(rng.integers(8))))


def any_model(seed, *, windows=(1, 2, 3, 7, 16, 32, 50, 100, 129), max_channels=5):
    """A random model. A few consecutive seeds together exercise every part of the runtime."""
    rng = np.random.default_rng(seed)
    options = {
        "window": int(rng.choice(windows)),
        "channels": int(rng.integers(1, max_channels + 1)),
        "bits": int(rng.integers(1, 70)),
        "sensing": ("learned", "random", "learned", "none", "learned")[seed % 5],
        "pooled": seed % 4 == 3,
    }
    if seed % 3 == 1:
        model = random_tree_model(
            seed, n_classes=int(rng.integers(2, 7)), reach=(1, 100, None)[seed // 3 % 3], **options
        )
    else:
        model = random_model(seed, **options)
        sparse, classes = seed % 2 == 0, len(model.classes)
        tables = random_tables(seed, bits=model.bits, sparse=sparse, widths=(1, 30 if sparse and seed % 4 else 5))
        cells = tables.cells * (np.arange(classes) >= rng.integers(2))
        model = replace(model, tree=Tree.from_tables(replace(tables, cells=cells)))
    if seed % 7 == 2 and options["sensing"] != "none":
        model = with_landmarks(model, seed, int(rng.integers(1, 40)))
    return with_codebook(model, seed) if seed % 2 and options["sensing"] != "none" else model


def check_model(script, model, seed, count=4, extremes=slice(None), exported=None):
    """Add checks of every stage to a script, from raw samples to every kind of frame."""
    signal = model.encoder.signal
    windows = random_samples(signal, count, seed)
    script.open(model, offset=seed % 8, exported=exported).push(extreme_samples(signal, seed)[extremes])
    for kind in FrameKind.BITS, FrameKind.FEATURES, FrameKind.LABEL, *([FrameKind.COMPACT] if model.codebook else []):
        frame = python_frame(model, kind, windows, boot=seed % 4, age_ms=70_000 * (seed % 2))
        script.start(kind, boot=seed, windows=count).queue(windows, range(count))
        script.frame(len(frame), count - 1 + 70_000 * (seed % 2), frame)
    return script
