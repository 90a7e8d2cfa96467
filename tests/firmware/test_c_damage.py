"""No blob makes the C runtime read or write out of bounds, overflow or hang."""

import re
import zlib
from collections import Counter

import numpy as np
from c_scripts import BAD_BLOB, BAD_RAM, LATER_VERSION, NEEDS_FLOATS, OK, Script, any_model, first_sensor_table, number
from models import random_model, random_samples
from trees import random_tree_model
from version_2 import version_2_model

from bitfleet._edge.blob import image, pack, unpack
from bitfleet._edge.blob.container import Section, join
from bitfleet._edge.blob.sections import device_sections
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.board.tables import sensor_table
from bitfleet._edge.errors import BlobError
from bitfleet._edge.inference.borders import NodeKind
from bitfleet._firmware_sim.export import ram_bytes

RAM_BYTES = 1 << 16


def with_crc(content):
    return bytes(content) + zlib.crc32(content).to_bytes(4, "little")


def statuses(host, blobs):
    script = Script()
    for index, blob in enumerate(blobs):
        script.load(blob, index % 8, status=None)
        script.call("X", RAM_BYTES)
    return [int.from_bytes(answer, "little") for answer in script.check(host)]


def test_a_blob_runs_at_any_alignment_and_whatever_follows_it(host):
    model, script = random_model(), Script()
    for offset in range(8):
        script.open(model, offset=offset).load(pack(model) + b"\xff" * offset, offset)
        script.call("O", ram_bytes(model), status=OK)
        script.push(random_samples(model.encoder.signal, 2))
    for size in 0, 1, 64:
        script.call("O", size, status=BAD_RAM)
    script.check(host)


def test_every_truncation_and_every_changed_byte_is_refused(host):
    blob = image(random_model(window=4, channels=1, bits=8))
    truncations = [blob[:end] for end in range(len(blob))]
    flips = [blob[:at] + bytes([blob[at] ^ 1 << at % 8]) + blob[at + 1 :] for at in range(len(blob)) if at != 3]
    assert set(statuses(host, [*truncations, *flips, b"\xff" * 999, bytes(999)])) == {BAD_BLOB}


def test_a_sensor_table_that_is_absent_damaged_or_another_models_stops_the_model(host):
    model, script = random_model(), Script()
    blob, sensors = image(model), sensors_for(model.encoder.signal, [0.001], ())
    table = first_sensor_table(blob, sensors)
    truncations = [table[:end] for end in range(len(table))]
    flips = [table[:at] + bytes([table[at] ^ 1 << at % 8]) + table[at + 1 :] for at in range(len(table))]
    tails = [*truncations, *flips, b"\xff" * 99, sensor_table(image(random_model(1)), sensors)]
    for data, channels in [(blob + tail, 3) for tail in tails] + [(blob + table, 2), (blob + table, 4), (blob[1:], 3)]:
        script.load(data, channels=channels, status=BAD_BLOB)
        script.call("O", RAM_BYTES, status=BAD_BLOB)
    script.load(blob + table + b"\xff", channels=3)
    script.call("O", RAM_BYTES, status=OK)
    script.check(host)


def test_a_damaged_table_of_quick_conversions_is_ignored(host):
    model, script = random_model(), Script().open(random_model())
    blob, sensors, counts = (
        image(model),
        sensors_for(model.encoder.signal, [0.001], ()),
        np.arange(96).reshape(1, 32, 3),
    )
    tables = sensor_table(blob, sensors)
    for at in range(len(first_sensor_table(blob, sensors)), len(tables)):
        script.load(blob + tables[:at] + bytes([tables[at] ^ 1 << at % 8]) + tables[at + 1 :], channels=3)
        script.call("O", ram_bytes(model), status=OK).push(counts, *model.encoder.signal.quantise(counts * 0.001))
    script.check(host)


def test_a_container_of_version_1_holds_nothing_of_version_2(host):
    models = [model for model in map(version_2_model, range(24)) if image(model)[3] == 2]
    assert set(statuses(host, [join(device_sections(model), 1) for model in models])) == {BAD_BLOB}
    assert statuses(host, [join(device_sections(random_model()), 2)]) == [OK]


def test_both_readers_refuse_the_same_damage_to_an_encoder_of_version_2(host):
    rng, blobs = np.random.default_rng(0), []
    for seed in range(40):
        sections = device_sections(version_2_model(seed, windows=[5, 16], max_channels=2, max_filters=4))
        for key in rng.choice([Section.SIGNAL, Section.FRONT_END, Section.HYPERPLANES], 60, p=[0.1, 0.65, 0.25]):
            section = bytearray(sections[key])
            at = min(int(rng.geometric(rng.choice([0.3, 0.04]))), len(section)) - 1
            section[at] = rng.choice([section[at] ^ 1 << rng.integers(8), (section[at] + rng.choice([-1, 1])) % 256])
            blobs.append(join(sections | {Section(key): bytes(section)}, 2))
    results = statuses(host, blobs)
    assert min(results.count(OK), results.count(BAD_BLOB)) > 500
    for blob, status in zip(blobs, results, strict=True):
        try:
            unpack(blob)
        except BlobError as error:  # a device needs neither of these checks to be safe, and could not afford them
            assert status == BAD_BLOB or re.search("shortest form|pools at most", str(error)), error  # noqa: PT017
        else:
            assert status == OK


def test_a_later_version_and_a_floating_point_node_have_their_own_statuses(host):
    later = with_crc(b"BFM\3" + image(random_model())[4:-4])
    assert statuses(host, [later, image(random_tree_model(kinds=[NodeKind.SOLVED]))]) == [LATER_VERSION, NEEDS_FLOATS]


def test_missing_swapped_or_truncated_sections_with_a_valid_crc_are_safe(host):
    blobs = []
    for seed in 1, 9, 13, 37:
        sections = device_sections(any_model(seed, windows=[8], max_channels=2))
        for key, section in sections.items():
            blobs += [join({other: data for other, data in sections.items() if other != key})]
            blobs += [join(sections | {other: section}) for other in Section if other != key]
            blobs += [join(sections | {key: section[:end]}) for end in range(0, len(section), 1 + len(section) // 40)]
    results = Counter(statuses(host, blobs))
    assert results[BAD_BLOB] > 4 * results[OK] > 0


def test_damage_with_a_valid_crc_is_refused_or_harmless_and_c_accepts_what_python_accepts(host):
    rng, blobs = np.random.default_rng(0), []
    for seed in range(40):
        sections = device_sections(any_model(seed, windows=[1, 5, 16], max_channels=2))
        for _ in range(150):
            key = list(sections)[rng.integers(len(sections) - 1)]
            section = bytearray(sections[key])
            for _ in range(rng.integers(1, 3)):
                at = min(int(rng.geometric(rng.choice([0.1, 0.01]))), len(section)) - 1  # the counts come early
                choices = [[rng.integers(256)], [section[at] ^ 1 << rng.integers(8)], [0], number(-1) + b"\x0f", [0, 0]]
                section[at : at + 1] = choices[rng.choice(5, p=[0.3, 0.5, 0.1, 0.05, 0.05])]
            blobs.append(join(sections | {key: bytes(section)}))
    results = statuses(host, blobs)
    assert min(results.count(OK), results.count(BAD_BLOB)) > 1000
    for blob, status in list(zip(blobs, results, strict=True))[::8]:
        try:
            model = unpack(blob)
        except BlobError:
            continue
        assert status == OK or image(model) != blob or not model.tree.in_integers
