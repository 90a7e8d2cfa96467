"""Fitting the tree that a plan describes: its tables, then its borders, quantised to fit a budget of bytes."""

from collections.abc import Sequence

import numpy as np

from bitfleet._edge.arrays import Codes, Floats, Ints
from bitfleet._edge.blob.nodes import count_inputs, tree_bytes
from bitfleet._edge.blob.sizes import min_table_node_bytes
from bitfleet._edge.choices import LAYOUTS
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.tree import Node, Tree
from bitfleet._edge.learn.borders.inputs import inputs_from_codes
from bitfleet._edge.learn.borders.plans import Plan, candidate_plans, headers_bytes, min_plan_bytes
from bitfleet._edge.learn.borders.quantisation import MAX_WEIGHT_BITS, MIN_WEIGHT_BITS, quantise_borders
from bitfleet._edge.learn.borders.shrinking import shrink_tree
from bitfleet._edge.learn.borders.trainer import BorderTrainer
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD
from bitfleet._edge.learn.incremental.residual_fit import constant_tables
from bitfleet._edge.learn.libagf.option_strings import read_node_options
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.tables.counted import count_tables
from bitfleet._edge.learn.tables.tuned import tune_tables


def fit_tree(
    codes: Codes, encoder: Encoder, labels: Ints, classes: Sequence[object], options: Options, max_bytes: int | None
) -> Tree:
    """Train the tree that `options.plan` describes. `labels` index `classes`; `max_bytes` bounds its blob section."""
    reads_features = encoder.hyperplanes is None
    rows = inputs_from_codes(codes, encoder)
    scales = np.full(rows.shape[1], FEATURE_STD if reads_features else 1.0)
    if reads_features and options.sampling == "plain":
        # Standardise as libAGF's -n does, but do not amplify a feature that is almost constant.
        scales = rows.std(axis=0).clip(FEATURE_STD / 3)
    plans = _plans_for(classes, options, rows / scales, labels)
    if max_bytes is not None:
        min_sizes = [min_plan_bytes(plan, rows.shape[1]) for plan in plans]
        if min(min_sizes) > max_bytes:
            raise BitfleetError(
                f"this plan's classifier takes at least {min(min_sizes)} bytes, and {max_bytes} are left"
            )
        plans = [plan for plan, size in zip(plans, min_sizes, strict=True) if size <= max_bytes]

    table_nodes, bytes_left = _fit_table_nodes(plans[0], codes, encoder, labels, options, max_bytes)
    if len(table_nodes) == len(plans[0]):
        return Tree(tuple(table_nodes.values()), reads_features)
    border_budget = None if bytes_left is None else bytes_left - max(map(headers_bytes, plans))
    trainer = BorderTrainer(rows, labels, scales, options.solver, options.seed, border_budget)
    trained = trainer.tune(plans) if options.sampling == "tuned" else trainer.sample(plans)
    border_nodes = iter(trained.nodes)
    nodes = tuple(table_nodes.get(index) or next(border_nodes) for index in range(len(trained.plan)))
    tree = Tree(nodes, reads_features)
    for weight_bits in range(min(trained.weight_bits + 2, MAX_WEIGHT_BITS), MIN_WEIGHT_BITS - 1, -1):
        quantised = quantise_borders(tree, weight_bits)
        if max_bytes is None or tree_bytes(quantised) <= max_bytes:
            return quantised
    return shrink_tree(quantise_borders(tree, trained.weight_bits), encoder, max_bytes or 0, codes)


def min_bytes(n_inputs: int, classes: Sequence[object], options: Options) -> int:
    """A budget in which `fit_tree` is sure to succeed. This reads the plan, so an invalid one is refused early."""
    plans = _plans_for(classes, options, np.zeros((len(classes), 1)), np.arange(len(classes)))
    return min(min_plan_bytes(plan, n_inputs) for plan in plans)


def _plans_for(classes: Sequence[object], options: Options, rows: Floats, labels: Ints) -> list[Plan]:
    """The candidate plans, checked against the other options."""
    counted = options.method == "counted"
    if counted and options.plan in LAYOUTS and options.plan not in {"auto", "balanced"}:
        raise BitfleetError(
            f"{options.plan} is a layout of borders; with counted tables or --levels, use balanced or T nodes"
        )
    defaults = read_node_options(options.border_options)
    plans = candidate_plans(options.plan, classes, defaults, rows, labels, tables=counted)
    if options.sensing == "none" and any(node.coding is None for node in plans[0]):
        raise BitfleetError("membership tables read sign bits, so a plan with them cannot have --sensing none")
    if options.limits_work and any(node.needs_floats for node in plans[0]):
        raise BitfleetError(
            "--instructions and --ram limit a device's work, but this plan needs floating point, so no device runs it; "
            "choose one-vs-rest or balanced, or train with no plan first and then give that model as --encoder"
        )
    return plans


def _fit_table_nodes(
    plan: Plan, codes: Codes, encoder: Encoder, labels: Ints, options: Options, max_bytes: int | None
) -> tuple[dict[int, Node], int | None]:
    """Train each table node on the rows under it (Molitor et al., Algorithm 3).

    Return the nodes by their index in the plan, and the bytes that are left for the rest of the tree.
    """
    trained, bytes_left = {}, max_bytes
    spare_bytes = 0 if max_bytes is None else max_bytes - min_plan_bytes(plan, count_inputs(encoder))
    total_branches = sum(len(node.branches) for node in plan)
    for index, node in enumerate(plan):
        if node.coding is not None:
            continue
        n_branches, branch_labels = len(node.branches), node.branch_of_class[labels]
        budget = (
            None if max_bytes is None else min_table_node_bytes(n_branches) + spare_bytes * n_branches // total_branches
        )
        in_node = branch_labels >= 0
        examples = codes[in_node], encoder.bits, branch_labels[in_node], n_branches
        if not in_node.any():  # validation has held out all of this node's classes
            tables = constant_tables(n_branches)
        elif options.method == "counted":
            levels = node.options[0].levels or options.levels
            # Under equation 1, a branch with far fewer rows than another almost never wins. A single class against
            # several would be such a branch, so weight each branch by 1 over its number of classes.
            weights = 1 / np.bincount(node.branch_of_class[node.branch_of_class >= 0])
            tables = count_tables(*examples, levels=levels, max_bytes=budget, seed=options.seed, weights=weights)
        else:
            tables = tune_tables(*examples, max_bytes=budget, seed=options.seed)
        trained[index] = Node(tables, node.branches)
        bytes_left = None if bytes_left is None else bytes_left - tree_bytes(Tree.from_tables(tables))
    return trained, bytes_left
