"""Calls that come too early, too late or in an interrupt never give a wrong result."""

from dataclasses import replace

import numpy as np
import pytest
from c_scripts import NO_WINDOW, OK, Script, last_scores, number, python_frame, with_codebook
from models import random_model, random_samples

from bitfleet._edge.inference.blocks import FeatureConfig, Octaves
from bitfleet._edge.link.frames import FrameKind

MODEL = with_codebook(random_model(bits=48, window=8))
WINDOWS = random_samples(MODEL.encoder.signal, 4)
CODES = MODEL.encoder.codes(MODEL.encoder.features(WINDOWS))
LABELS = MODEL.classify(CODES)


def with_hop(hop):
    return replace(MODEL, encoder=replace(MODEL.encoder, signal=replace(MODEL.encoder.signal, hop=hop)))


def expect_window(script, index):
    scores = last_scores(MODEL.tree, CODES[index]).astype("<i4").tobytes()
    return script.call("V", code=CODES[index].tobytes(), scores=scores)


@pytest.mark.parametrize("kind", [FrameKind.LABEL, FrameKind.BITS])
def test_with_no_new_window_nothing_is_classified_or_queued(host, kind):
    script = Script().open(MODEL).start(kind)
    script.call("D", encode=NO_WINDOW).call("C", label=-1).call("Q", 0, queue=NO_WINDOW).frame(99, 0, b"", dropped=1)
    script.queue(WINDOWS[:1], [0]).call("Q", 1, queue=NO_WINDOW)
    script.push_only(WINDOWS[1]).call("Q", 2, queue=NO_WINDOW)
    script.frame(99, 0, python_frame(MODEL, kind, WINDOWS[:1]), dropped=3).check(host)


@pytest.mark.parametrize("hop", [3, 8])
def test_a_window_that_an_early_sample_overwrites_is_counted_and_never_sent(host, hop):
    model, stream = with_hop(hop), WINDOWS.reshape(-1, 3)
    script = Script().open(model).start(FrameKind.BITS).push_only(stream[:9])
    script.call("D", encode=NO_WINDOW).call("C", label=-1).call("Q", 0, queue=NO_WINDOW)
    following = stream[None, hop : hop + 8]
    script.push(stream[9 : hop + 8], following).call("Q", 0, queue=OK)
    script.frame(99, 0, python_frame(model, FrameKind.BITS, following), dropped=1).check(host)


@pytest.mark.parametrize("hop", [3, 8])
def test_a_filter_banks_window_is_not_encoded_before_it_is_complete_or_after_a_later_sample(host, hop):
    model = random_model(window=8, config=FeatureConfig.of(Octaves(2, (True,) * 3)))
    model = replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, hop=hop)))
    script = Script().open(model).push_only(WINDOWS[0, :7]).call("D", encode=NO_WINDOW)
    script.push_only(WINDOWS[0, 7:]).call("D", encode=OK).push_only(WINDOWS[1, :1]).call("D", encode=NO_WINDOW)
    script.check(host)


def test_a_sample_that_interrupts_the_encoder_is_noticed(host):
    script = Script().open(MODEL).push_only(WINDOWS[0]).call("I").push_only(WINDOWS[0, :1])
    script.data += number(0)
    script.expect(encode=NO_WINDOW)
    script.call("C", label=-1).check(host)


def test_a_window_survives_a_gap_and_the_samples_that_its_hop_skips(host):
    script = Script().open(with_hop(12)).push_only(WINDOWS[0]).push_only(WINDOWS[1, :4]).call("G")
    expect_window(script.call("D", encode=OK).call("C", label=LABELS[0]), 0).check(host)


def test_an_encoded_window_keeps_its_saturation_flag_while_samples_go_on_arriving(host):
    counts = np.concatenate([[[40_000] * 3], WINDOWS[0, 1:]])
    loud = counts[None].clip(-32768, 32767).astype(np.int16)
    script = Script().open(MODEL).start(FrameKind.BITS).push(counts, loud, [True]).push_only(WINDOWS[1, :7])
    script.call("Q", 0, queue=OK).frame(99, 0, python_frame(MODEL, FrameKind.BITS, loud, saturated=True))
    script.push(WINDOWS[1, 7:], WINDOWS[1:2]).push_only(counts[:1]).call("Q", 0, queue=OK)
    script.frame(99, 0, python_frame(MODEL, FrameKind.BITS, WINDOWS[1:2], 1)).check(host)


def test_a_compact_frame_disturbs_neither_the_scores_nor_an_encoder_that_it_interrupts(host):
    frames = [python_frame(MODEL, FrameKind.COMPACT, WINDOWS[:2], seq) for seq in (0, 1)]
    script = Script().open(MODEL).start(FrameKind.COMPACT).queue(WINDOWS[:2], [0, 0]).frame(99, 0, frames[0])
    expect_window(script, 1).queue(WINDOWS[:2], [0, 0]).push_only(WINDOWS[2]).call("I").frame(99, 0, frames[1])
    script.data += number(0)
    script.expect(encode=OK)
    expect_window(script.call("C", label=LABELS[2]), 2).check(host)
