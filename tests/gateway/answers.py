"""Prints what a gateway publishes for fixed models and frames, so that aarch64.sh can compare two machines.

Usage: answers.py write FOLDER [MODEL.bfm...]    write those models and random ones of every kind, with frames
       answers.py serve FOLDER                   print every message that those frames cause, and some predictions
       answers.py cover FOLDER                   the same, from an empty cache, and fail if a kernel was never needed
"""

import gc
import platform
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher

from bitfleet._edge import blob
from bitfleet._edge.inference.durations import Duration
from bitfleet._edge.inference.novelty import Exemplars
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.model_watcher import load_initial_files
from bitfleet._gateway.outputs.messages import MessageWriter
from bitfleet._gateway.routing.router import Router
from bitfleet._gateway.traffic import LinkInfo, Uplink

FRAMES, WINDOWS = 20, 16
ONLY_FOR_TRAINING = "filters._outputs", "sparse_tables.sign_patterns"


def exemplars_of(model, codes):
    """Half of the codes, with a threshold that makes a tenth of them all unfamiliar."""
    encoder, kept = model.encoder, codes[: len(codes) // 2]
    of_features, projections = encoder.hyperplanes is None, encoder.projections
    class_bits = len(encoder.hyperplanes.weights) if projections else 0
    exemplars = Exemplars(kept, model.classify(kept), 1.0, 0.1, of_features, class_bits, projections=projections)
    return replace(exemplars, threshold=float(np.quantile(exemplars.distances(codes), 0.9)) + 0.01)


def write(folder, *model_paths):
    from landmarked import with_landmarks
    from models import random_model, random_samples, random_tables, random_windows
    from trees import random_tree_model
    from version_2 import version_2_model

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
    models |= {f"version2_{seed}": version_2_model(seed) for seed in range(12)}
    for name, base_model in models.items():
        encoder, model = base_model.encoder, base_model
        samples = random_samples(encoder.signal, FRAMES * WINDOWS // 4).repeat(4, axis=0)  # so that states change
        codes = encoder.codes(encoder.features(samples))
        if encoder.hyperplanes is not None and not (model.codebook or encoder.projections or encoder.sensor_check):
            model = replace(model, codebook=fit_codebook(codes, model.bits, None, 200))
        if model.exemplars is None:
            model = replace(model, exemplars=exemplars_of(model, codes))
        if name.endswith("0"):
            model = replace(model, durations={str(label): Duration(6.0, 2.0) for label in model.classes})
        blob.save(model, Path(folder, f"{name}.bfm"))
        np.save(Path(folder, f"{name}.npy"), random_windows(model, WINDOWS))
        codec, frames = PayloadCodec(model), []
        for kind in sorted({kind for kind, _ in codec.digests}):
            for windows in np.split(samples, FRAMES):
                sent_kind, body = codec.write(kind, windows[:1] if kind is FrameKind.RAW else windows)
                frames.append(pack_frame(Frame(sent_kind, codec.id(sent_kind), len(frames), body)).hex())
        Path(folder, f"{name}.hex").write_text("\n".join(frames))


def serve(folder):
    config, event_log = Config(models=(Path(folder),), id="g"), EventLog()
    router = Router(config, load_initial_files(config, strict=True).catalog, event_log)
    writer = MessageWriter(config)
    for path in sorted(Path(folder).glob("*.hex")):
        uplinks = [
            Uplink(path.stem, bytes.fromhex(line), 1000.0, LinkInfo("mqtt")) for line in path.read_text().split()
        ]
        for message in writer.serialise(router.route(uplinks, 1000.0).records):
            print(message.topic, message.payload.decode())
        model = blob.load(path.with_suffix(".bfm"))
        windows = np.load(path.with_suffix(".npy"))
        print(path.stem, model.predict(windows).tolist())
        if tables := model.tree.flat:
            print(tables.decide(model.encode(windows))[0].tolist())
    assert event_log.frames, "there are no frames"
    assert not event_log.incidents, event_log.incidents
    served = event_log.windows
    print(
        f"{platform.machine()}: {len(served)} models, {event_log.frames:,} frames, {served.total():,} windows",
        file=sys.stderr,
    )


def cover(folder):
    serve(folder)
    modules = [module for name, module in sys.modules.items() if name.startswith("bitfleet.")]
    kernels = {each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher)}
    unused = sorted(f"{each.__module__}.{each.__name__}" for each in kernels if not each.signatures)
    unused = [name for name in unused if not name.endswith(ONLY_FOR_TRAINING)]
    assert not unused, f"no model here runs {unused}"


if __name__ == "__main__":
    gc.disable()  # compiling takes most of the time, and the collector slows it
    {"write": write, "serve": serve, "cover": cover}[sys.argv[1]](*sys.argv[2:])
