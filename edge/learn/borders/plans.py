"""A plan is the structure of a tree before training: its nodes, their partitions and their options.

It comes from a control file, or from a named layout, which is first written out in the control language.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TypeAlias

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.blob.sizes import borders_bytes, min_table_node_bytes, node_header_bytes
from bitfleet._edge.choices import LAYOUTS
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.borders import MAX_PARTITIONS, NodeKind, standard_form
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn.borders.quantisation import MIN_WEIGHT_BITS
from bitfleet._edge.learn.class_balance import class_means
from bitfleet._edge.learn.libagf.control import ParsedNode, Token, leaves, parse, read_control_file
from bitfleet._edge.learn.libagf.option_strings import NodeOptions, read_node_options


@dataclass(frozen=True, eq=False)
class PlanNode:
    """A node that is not trained yet."""

    coding: Ints | None
    """The coding matrix, as in `Partitions.coding`. None for a node of membership tables."""
    options: tuple[NodeOptions, ...]
    """One entry for each partition, or a single entry for a node of tables."""
    branches: tuple[int, ...]
    """Each is a class or a later node, as in `Node.branches`."""
    branch_of_class: Ints
    """For each class, the position of the branch that leads to it, or -1 if it is not under this node."""

    @property
    def needs_floats(self) -> bool:
        return self.coding is not None and standard_form(self.coding)[0] == NodeKind.SOLVED


Plan: TypeAlias = tuple[PlanNode, ...]


def read_plan(plan: str | Path, classes: Sequence[object], defaults: NodeOptions) -> Plan:
    """Read a plan from a control file's path or text. An empty option string, `""`, stands for `defaults`."""
    if os.path.exists(plan):  # noqa: PTH110 - Path.exists raises for text that is too long to be a name
        return _plan_from_parsed(parse(read_control_file(Path(plan)), str(plan)), classes, defaults)
    if not {"{", '"'} & set(str(plan)):
        raise BitfleetError(f"the plan {str(plan)!r} is neither a file nor a layout: {', '.join(LAYOUTS)}")
    return _plan_from_parsed(parse(str(plan), "the plan"), classes, defaults)


def plan_of(tree: Tree) -> Plan:
    """Recover the plan of a trained tree, with the number of points that each set of borders has."""
    planned: dict[int, PlanNode] = {}
    for index, node in reversed(list(enumerate(tree.nodes, tree.n_classes))):
        branch_of_class = np.full(tree.n_classes, -1)
        for position, branch in enumerate(node.branches):
            branch_of_class[planned[branch].branch_of_class >= 0 if branch in planned else branch] = position
        if isinstance(split := node.split, Tables):
            planned[index] = PlanNode(None, (NodeOptions(),), node.branches, branch_of_class)
        else:
            options = tuple(NodeOptions(len(borders)) for borders in split.borders)
            planned[index] = PlanNode(split.coding, options, node.branches, branch_of_class)
    return tuple(reversed(planned.values()))


def headers_bytes(plan: Plan) -> int:
    """The size of the nodes' headers in a blob."""
    return sum(node_header_bytes(len(node.branches), len(node.branch_of_class), node.coding) for node in plan)


def min_plan_bytes(plan: Plan, n_inputs: int) -> int:
    """The size of the smallest tree with this plan, which has the smallest tables and one point in each border set."""
    point_bytes = borders_bytes(1, n_inputs, MIN_WEIGHT_BITS)
    return headers_bytes(plan) + sum(
        min_table_node_bytes(len(node.branches)) if node.coding is None else len(node.coding) * point_bytes
        for node in plan
    )


def candidate_plans(
    plan: str | Path,
    classes: Sequence[object],
    defaults: NodeOptions,
    rows: Floats,
    labels: Ints,
    *,
    tables: bool = False,
) -> list[Plan]:
    """The plans that `--plan` allows. With `tables`, a binary tree has table nodes in place of borders.

    There is only one, except for `auto` with borders and more than two classes. That offers one-vs-rest and a tree of
    similar classes, both of which run in integers.
    """
    if plan not in LAYOUTS:
        return [read_plan(plan, classes, defaults)]
    if plan != "auto":
        return [layout(str(plan), classes, defaults, tables=tables)]
    tree = _clustered_plan(rows, labels, len(classes), defaults, tables)
    return [tree] if tables or len(classes) == 2 else [layout("one-vs-rest", classes, defaults), tree]


def layout(name: str, classes: Sequence[object], defaults: NodeOptions, *, tables: bool = False) -> Plan:
    """The plan of any named layout except `auto`. Only `balanced` can be made of tables.

    If all the class names are numbers, the classes are put in numerical order.
    """
    n_classes, class_indices = len(classes), range(len(classes))
    numeric = all(re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", str(label)) for label in classes)
    order = sorted(class_indices, key=lambda index: float(str(classes[index])) if numeric else index)
    if name == "balanced" or n_classes == 2:
        return _binary_tree_plan(
            order, lambda group: (group[: len(group) // 2], group[len(group) // 2 :]), defaults, tables
        )
    sides: list[tuple[Iterable[int], Iterable[int]]]
    if name == "one-vs-rest":
        sides = [([*range(c), *range(c + 1, n_classes)], [c]) for c in class_indices]
    elif name == "adjacent":
        sides = [(range(c), range(c, n_classes)) for c in class_indices[1:]]
    else:
        sides = [([left], [right]) for left, right in combinations(class_indices, 2)]
    if len(sides) > MAX_PARTITIONS:
        raise BitfleetError(f"{name} needs {len(sides):,} partitions for {n_classes} classes; {MAX_PARTITIONS:,} fit")
    text = "".join(f'"" {_spaced(left)} / {_spaced(right)}; ' for left, right in sides)
    return read_plan(f"{text}{{{_spaced(order)}}}", class_indices, defaults)


def _clustered_plan(rows: Floats, labels: Ints, n_classes: int, defaults: NodeOptions, tables: bool) -> Plan:
    """A binary tree that keeps similar classes together. Each node splits their means along the principal axis."""
    means = np.pad(class_means(rows, labels), ((0, n_classes - 1 - labels.max()), (0, 0)))

    def bisect(group: list[int]) -> tuple[list[int], list[int]]:
        centred, n = means[group] - means[group].mean(axis=0), len(group)
        order = (centred @ np.linalg.svd(centred, full_matrices=False)[2][0]).argsort(kind="stable")
        min_size = max(1, n // 4)  # a minimum for each side bounds the depth of the tree
        sizes = range(min_size, n - min_size + 1)
        # Maximise the variance between the two sides.
        at = max(sizes, key=lambda k: (centred[order[:k]].sum(axis=0) ** 2).sum() / k / (n - k))
        left, right = sorted(sorted(group[i] for i in part) for part in (order[:at], order[at:]))
        return left, right

    return _binary_tree_plan(list(range(n_classes)), bisect, defaults, tables)


def _binary_tree_plan(
    class_indices: list[int],
    bisect: Callable[[list[int]], tuple[list[int], list[int]]],
    defaults: NodeOptions,
    tables: bool,
) -> Plan:
    def text(group: list[int]) -> str:
        return f'"" {"T" * tables} {{{_spaced(map(text, bisect(group)))}}}' if len(group) > 1 else str(group[0])

    return read_plan(text(class_indices), range(len(class_indices)), defaults)


def _spaced(items: Iterable[object]) -> str:
    return " ".join(map(str, items))


def _class_indices(root: ParsedNode, classes: Sequence[object]) -> dict[Token, int]:
    """Match each leaf with a class, and check that every class appears exactly once.

    If no class has a number as its name, a number in the plan is a class's index from 0, as in Mills' paper.
    """
    by_name = {str(label): index for index, label in enumerate(classes)}
    by_number = {float(name): index for name, index in by_name.items() if re.fullmatch(r"-?[0-9]+(\.0*)?", name)}
    by_number = by_number or {float(index): index for index in range(len(classes))}
    leaf_of: dict[int, Token] = {}
    for leaf in leaves(root):
        index = by_name.get(leaf.text, by_number.get(float(leaf.text)) if leaf.kind == "number" else None)
        if index is None:
            known = ", ".join(map(repr, list(by_name)[:20])) + ", ..." * (len(by_name) > 20)
            raise leaf.error(f"class {leaf} is in the plan but not in the data, whose classes are {known}")
        if leaf_of.setdefault(index, leaf) is not leaf:
            first = leaf_of[index]
            raise leaf.error(f"class {leaf} is already at line {first.line}, column {first.column}")

    if missing := [repr(str(label)) for index, label in enumerate(classes) if index not in leaf_of]:
        subject = f"class {missing[0]} is" if len(missing) == 1 else f"classes {', '.join(missing)} are"
        raise root.heads[0].error(f"{subject} in the data but not in the plan")
    return {leaf: index for index, leaf in leaf_of.items()}


def flatten(root: ParsedNode, classes: Sequence[object]) -> list[tuple[ParsedNode, int, tuple[int, ...], Ints]]:
    """List the nodes in the order written, each with its depth and a `PlanNode`'s `branches` and `branch_of_class`."""
    indices = _class_indices(root, classes)

    def descend(parsed: ParsedNode, depth: int) -> list[tuple[ParsedNode, int]]:
        below = (descend(branch, depth + 1) for branch in parsed.branches if isinstance(branch, ParsedNode))
        return [(parsed, depth), *(pair for pairs in below for pair in pairs)]

    preorder = descend(root, 0)
    targets: dict[ParsedNode | Token, int] = {parsed: at for at, (parsed, _) in enumerate(preorder, len(classes))}
    targets.update(indices.items())
    nodes = []
    for parsed, depth in preorder:
        branch_of_class = np.full(len(classes), -1)
        for position, branch in enumerate(parsed.branches):
            branch_of_class[[indices[leaf] for leaf in leaves(branch)]] = position
        nodes.append((parsed, depth, tuple(targets[branch] for branch in parsed.branches), branch_of_class))
    return nodes


def _plan_from_parsed(root: ParsedNode, classes: Sequence[object], defaults: NodeOptions) -> Plan:
    # As in libAGF, "." repeats the latest option string at the same depth or, if there is none, the parent's.
    latest: dict[int, NodeOptions] = {}
    inherited = {0: defaults}
    nodes = []
    for parsed, depth, branches, branch_of_class in flatten(root, classes):
        options = []
        for head in parsed.heads:
            if head.text != ".":
                try:
                    latest[depth] = read_node_options(head.text) if head.text else defaults
                except BitfleetError as error:
                    raise head.error(str(error)) from None
            options.append(latest.get(depth, inherited[depth]))
        inherited[depth + 1] = options[-1]
        nodes.append(PlanNode(parsed.coding, tuple(options), branches, branch_of_class))
    return tuple(nodes)
