"""Compressing a trained tree to a budget of bytes, by quantising its borders and pruning or distilling their points."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from bitfleet._edge.arrays import Codes
from bitfleet._edge.blob.nodes import count_inputs, tree_bytes
from bitfleet._edge.blob.sizes import min_table_node_bytes
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.borders import NodeKind, Partitions
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.inference.tree import Node, Tree
from bitfleet._edge.learn.borders.inputs import inputs_from_codes, nearest_codes
from bitfleet._edge.learn.borders.plans import headers_bytes, min_plan_bytes, plan_of
from bitfleet._edge.learn.borders.quantisation import MIN_WEIGHT_BITS, quantise_borders
from bitfleet._edge.learn.borders.synthetic import synthetic_samples_around
from bitfleet._edge.learn.borders.trainer import BorderTrainer
from bitfleet._edge.learn.compress.shrink import shrink_tables
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD

_MAX_CODES = 4096
_CANDIDATE_WEIGHT_BITS = 12, 10, 8, 7, 6, 5, MIN_WEIGHT_BITS
_DISTILLED_WEIGHT_BITS = 6  # the precision that is assumed in deciding how many points to distil into


def shrink_tree(tree: Tree, encoder: Encoder, max_bytes: int, codes: Codes | None = None) -> Tree:
    """Compress the tree to at most `max_bytes`.

    Table nodes are shrunk first, each in proportion to its size. Borders then either keep their most used points or
    are distilled into fewer new ones, at several precisions. The result is the candidate that agrees most often with
    the original tree on `codes` and on synthetic samples around them.
    """
    size = tree_bytes(tree)
    if size <= max_bytes:
        return tree
    rng, plan = np.random.default_rng(0), plan_of(tree)
    min_size = min_plan_bytes(plan, count_inputs(encoder))
    if min_size > max_bytes:
        raise BitfleetError(f"this tree takes at least {min_size} bytes, and {max_bytes} are left for it")
    codes = _substitute_codes(tree, encoder, rng) if codes is None else codes
    codes = np.ascontiguousarray(codes[:: 1 + len(codes) // (_MAX_CODES + 1)])
    predictions, nodes, border_budget = tree.classify(codes), list(tree.nodes), max_bytes - headers_bytes(plan)
    for index, (node, planned) in enumerate(zip(tree.nodes, plan, strict=True)):
        if isinstance(node.split, Tables):
            node_codes = codes[planned.branch_of_class[predictions] >= 0]
            budget = min_table_node_bytes(len(node.branches))
            budget += (max_bytes - min_size) * tree_bytes(Tree.from_tables(node.split)) // (size + len(nodes))
            tables = shrink_tables(node.split, encoder.bits, budget, node_codes if len(node_codes) else None)
            nodes[index] = Node(tables, node.branches)
            border_budget -= tree_bytes(Tree.from_tables(tables))
    with_small_tables = replace(tree, nodes=tuple(nodes))
    if all(planned.coding is None for planned in plan):
        return with_small_tables

    def augmented_codes() -> Codes:
        synthetic = synthetic_samples_around(inputs_from_codes(codes, encoder), predictions, rng)
        return np.concatenate([codes, nearest_codes(synthetic, encoder)])

    transfer_codes, validation_codes = augmented_codes(), augmented_codes()[: 4 * _MAX_CODES]
    rows = inputs_from_codes(transfer_codes, encoder)
    scales = np.full(rows.shape[1], FEATURE_STD if tree.features else 1.0)
    solver = next(node.split.solver for node in nodes if isinstance(node.split, Partitions))
    trainer = BorderTrainer(rows, tree.classify(transfer_codes), scales, solver, 0, border_budget)
    distilled = iter(trainer.distil(plan, tree.probabilities(transfer_codes).clip(1e-9), _DISTILLED_WEIGHT_BITS))
    validation_rows = inputs_from_codes(validation_codes, encoder).astype(np.float64)
    ranked_trees = (
        with_small_tables.with_borders(lambda borders: borders.sorted_by_use(validation_rows)[0]),
        replace(tree, nodes=tuple(node if node.kind == NodeKind.TABLES else next(distilled) for node in nodes)),
    )
    candidates = [
        candidate
        for ranked in ranked_trees
        for weight_bits in _CANDIDATE_WEIGHT_BITS
        if (candidate := _prune_to_fit(ranked, weight_bits, max_bytes))
    ]
    expected = tree.classify(validation_codes)
    return max(candidates, key=lambda candidate: np.count_nonzero(candidate.classify(validation_codes) == expected))


def _substitute_codes(tree: Tree, encoder: Encoder, rng: np.random.Generator) -> Codes:
    """Codes to use when there are no real ones: the border points of a newly imported tree, or else random features."""
    border_sets = [
        borders for node in tree.nodes if isinstance(node.split, Partitions) for borders in node.split.borders
    ]
    if points := [borders.anchors for borders in border_sets if borders.anchors is not None]:
        return nearest_codes(np.concatenate(points), encoder)
    return encoder.codes(rng.normal(0, 64, (_MAX_CODES, encoder.n_features)).astype(np.int16))


def _prune_to_fit(ranked: Tree, weight_bits: int, max_bytes: int) -> Tree | None:
    """Keep the largest percentage of every set's points that fits, or return None if one point a set does not.

    The points of `ranked` must be in order of use, with the most used first.
    """

    def pruned(percent: int) -> Tree:
        tree = ranked.with_borders(lambda borders: borders.truncated(max(1, len(borders) * percent // 100)))
        return quantise_borders(tree, weight_bits)

    first_too_large = bisect_right(range(101), max_bytes, key=lambda percent: tree_bytes(pruned(percent)))
    return pruned(first_too_large - 1) if first_too_large else None
