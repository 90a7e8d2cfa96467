"""Prints what a gateway publishes for fixed models and frames, so that aarch64.sh can compare two machines.

Usage: answers.py write FOLDER [MODEL.bfm...]    write those models and random ones of every kind, with frames
       answers.py serve FOLDER                   print every message that those frames cause
"""

import platform
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from bitfleet._edge import blob
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.model_watcher import load_initial_files
from bitfleet._gateway.outputs.messages import MessageCodec
from bitfleet._gateway.routing.router import Router
from bitfleet._gateway.traffic import LinkInfo, Uplink

FRAMES, WINDOWS = 20, 16


def write(folder, *model_paths):
    from landmarked import with_landmarks
    from models import random_model, random_samples, random_tables
    from trees import random_tree_model

    from bitfleet._edge.inference.borders import NodeKind
    from bitfleet._edge.inference.tree import Tree
    from bitfleet._edge.learn.encoder.codebook import fit_codebook

    models = {Path(path).stem: blob.load(path) for path in model_paths}
    for seed in range(4):
        models[f"tables{seed}"] = random_model(seed)
        models[f"sparse{seed}"] = replace(
            random_model(10 + seed), tree=Tree.from_tables(random_tables(seed, sparse=True))
        )
        models[f"landmarks{seed}"] = with_landmarks(random_model(20 + seed), seed)
        models[f"tree{seed}"] = random_tree_model(30 + seed, kinds=tuple(NodeKind))
        models[f"borders{seed}"] = random_tree_model(
            40 + seed, kinds=(NodeKind.BORDER, NodeKind.SOLVED), sensing="none"
        )
    for name, base_model in models.items():
        encoder, model = base_model.encoder, base_model
        samples = random_samples(encoder.signal, FRAMES * WINDOWS // 4).repeat(4, axis=0)  # so that states change
        if encoder.hyperplanes is not None and model.codebook is None:
            codes = encoder.codes(encoder.features(samples))
            model = replace(base_model, codebook=fit_codebook(codes, base_model.bits, None, 200))
        blob.save(model, Path(folder, f"{name}.bfm"))
        codec, frames = PayloadCodec(model), []
        for kind in sorted({kind for kind, _ in codec.digests}):
            for windows in np.split(samples, FRAMES):
                sent_kind, body = codec.write(kind, windows[:1] if kind is FrameKind.RAW else windows)
                frames.append(pack_frame(Frame(sent_kind, codec.id(sent_kind), len(frames), body)).hex())
        Path(folder, f"{name}.hex").write_text("\n".join(frames))


def serve(folder):
    config, event_log = Config(models=(Path(folder),), id="g"), EventLog()
    router = Router(config, load_initial_files(config, strict=True).catalog, event_log)
    codec = MessageCodec(config, event_log)
    for path in sorted(Path(folder).glob("*.hex")):
        uplinks = [
            Uplink(path.stem, bytes.fromhex(line), 1000.0, LinkInfo("mqtt")) for line in path.read_text().split()
        ]
        for message in codec.serialise(router.route(uplinks, 1000.0).records):
            print(message.topic, message.payload.decode())
    assert event_log.frames, "there are no frames"
    assert not event_log.incidents, event_log.incidents
    windows = event_log.windows
    print(
        f"{platform.machine()}: {len(windows)} models, {event_log.frames:,} frames, {windows.total():,} windows",
        file=sys.stderr,
    )


if __name__ == "__main__":
    {"write": write, "serve": serve}[sys.argv[1]](*sys.argv[2:])
