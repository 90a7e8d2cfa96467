"""Training a plan's borders in floating point, with a search for their hyperparameters on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bitfleet._edge.arrays import Array, Flags, Floats, Ints
from bitfleet._edge.blob.sizes import borders_bytes
from bitfleet._edge.choices import Solver
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.borders import (
    MAX_WEIGHTS,
    TWO_SIDES,
    Borders,
    NodeKind,
    Partitions,
    laid_out_weights,
    one_vs_rest,
)
from bitfleet._edge.inference.tree import Node, Tree
from bitfleet._edge.learn.borders.plans import Plan, PlanNode
from bitfleet._edge.learn.borders.quantisation import MAX_WEIGHT_BITS, MIN_WEIGHT_BITS, quantise_borders
from bitfleet._edge.learn.borders.sampled import DEFAULT_POINTS, RowFunction, sample_borders
from bitfleet._edge.learn.borders.synthetic import synthetic_samples_around
from bitfleet._edge.learn.borders.tuned import BATCH_SIZE, tune_borders
from bitfleet._edge.learn.kernel_ridge import Kernel, kernel_probabilities
from bitfleet._edge.learn.libagf.option_strings import NodeOptions
from bitfleet._edge.learn.validation import brier

# What the search tries.
_NOISE_LEVELS = (0.0, 0.03, 0.08, 0.16, 0.26, 0.4, 0.6)
_LOGIT_SCALES = (1.0, 0.7, 0.5, 1.25, 1.6, 2.0)
_TEACHER_KERNELS = (1.5, 0.01), (10.0, 0.1)

_MIN_SEARCH_ROWS = 200  # fewer rows cannot tell one setting from another
_MAX_HELD_OUT_ROWS, _MAX_CALIBRATION_ROWS = 16_000, 4000
_DEFAULT_NOISE = 0.26
_DEFAULT_WEIGHT_BITS, _SAMPLED_WEIGHT_BITS = 8, 12
_MAX_TUNED_POINTS, _MAX_TUNED_POINTS_WITH_BUDGET = 24, 64

# The final fit's CPU time is estimated from its size and never measured, so that a seed always gives the same model.
_FINAL_FIT_MICROSECONDS = 7e6
_MIN_STEPS, _MAX_STEPS, _MAX_EPOCHS = 200, 8000, 300
_TRIAL_EFFORT, _DISTILLATION_EFFORT = 0.2, 0.3  # as fractions of the final fit's steps


class TrainedBorders(NamedTuple):
    plan: Plan
    nodes: tuple[Node, ...]
    """The plan's border nodes, in floating point. Its table nodes are left out."""
    weight_bits: int
    """The precision to which the weights can be quantised."""


class _BorderHyperparameters(NamedTuple):
    plan: Plan
    noise: float
    """The standard deviation of the noise that is added to the standardised inputs."""
    teacher_kernel: Kernel | None = None
    """If set, a teacher with this kernel labels synthetic samples, which join the real rows."""
    weight_bits: int = _DEFAULT_WEIGHT_BITS
    logit_scale: float = 1.0
    """An inverse temperature. Borders that were tuned on noisy inputs are underconfident on clean ones."""


class _BorderTrial(NamedTuple):
    hyperparameters: _BorderHyperparameters
    nodes: tuple[Node, ...]
    misclassified: Flags
    """One flag for each held-out row."""

    def error_count(self) -> int:
        return int(np.count_nonzero(self.misclassified))


@dataclass(frozen=True, eq=False)
class BorderTrainer:
    """Trains borders that take inputs in the units of `rows`. Distances and noise are measured in units of `scales`."""

    rows: Array
    labels: Ints
    scales: Floats
    solver: Solver
    seed: int
    max_bytes: int | None = None
    """The budget for the sets of borders, without node headers or tables."""

    def sample(self, plans: Sequence[Plan], source: RowFunction | None = None) -> TrainedBorders:
        """Sample Mills' borders for the best of these plans.

        The class probabilities come from `source`, or from adaptive Gaussian filtering if it is None.
        """
        with threadpool_limits(1):
            plan = plans[0]
            if len(plans) > 1 and len(self.rows) >= _MIN_SEARCH_ROWS:
                trainer, held_rows, held_labels = self._hold_out()

                def correct_count(candidate: Plan) -> int:
                    tree = Tree(trainer._sample_nodes(candidate, source))
                    return int(np.count_nonzero(tree.classify(held_rows) == held_labels))

                plan = max(plans, key=correct_count)
            return TrainedBorders(plan, self._sample_nodes(plan, source), _SAMPLED_WEIGHT_BITS)

    def tune(self, plans: Sequence[Plan]) -> TrainedBorders:
        """Tune borders by gradient descent for the best of these plans."""
        with threadpool_limits(1):
            can_search = len(self.rows) >= _MIN_SEARCH_ROWS
            best = self._search(plans) if can_search else _BorderHyperparameters(plans[0], _DEFAULT_NOISE)
            nodes = _with_logit_scale(self._tune_nodes(best, 1.0), best.logit_scale)
            return TrainedBorders(best.plan, nodes, best.weight_bits)

    def distil(self, plan: Plan, soft_targets: Floats, weight_bits: int) -> tuple[Node, ...]:
        """Tune borders to reproduce a teacher's probabilities for the rows, shaped (rows, classes)."""
        with threadpool_limits(1):
            hyperparameters = _BorderHyperparameters(plan, _NOISE_LEVELS[1], weight_bits=weight_bits)
            return self._tune_nodes(hyperparameters, _DISTILLATION_EFFORT, soft_targets)

    def _hold_out(self) -> tuple["BorderTrainer", Array, Ints]:
        """Split off a quarter of the rows. Return a trainer for the others, then the held-out rows and labels."""
        held = np.zeros(len(self.rows), np.bool_)
        count = min(len(held) // 4, _MAX_HELD_OUT_ROWS)
        held[np.random.default_rng(self.seed).permutation(len(held))[:count]] = True
        return replace(self, rows=self.rows[~held], labels=self.labels[~held]), self.rows[held], self.labels[held]

    def _search(self, plans: Sequence[Plan]) -> _BorderHyperparameters:
        """Choose in turn the noise, the plan, whether to use a teacher, the weights' precision and the logit scale."""
        trainer, held_rows, held_labels = self._hold_out()

        def run_trial(hyperparameters: _BorderHyperparameters) -> _BorderTrial:
            plan = tuple(map(_as_border_node, hyperparameters.plan))
            nodes = trainer._tune_nodes(hyperparameters._replace(plan=plan), _TRIAL_EFFORT)
            return _BorderTrial(hyperparameters, nodes, Tree(nodes).classify(held_rows) != held_labels)

        # Raise the noise until it is worse than the best by more than one standard error (McNemar's statistic).
        trials = [run_trial(_BorderHyperparameters(plans[0], _NOISE_LEVELS[0]))]
        for noise in _NOISE_LEVELS[1:]:
            trial, best = run_trial(_BorderHyperparameters(plans[0], noise)), min(trials, key=_BorderTrial.error_count)
            disagreements = np.count_nonzero(trial.misclassified != best.misclassified)
            if trial.error_count() - best.error_count() > np.sqrt(disagreements):
                break
            trials.append(trial)
        # New data varies more than held-out rows do, so go halfway from the best noise to the highest harmless one.
        chosen = trials[(int(np.argmin([trial.error_count() for trial in trials])) + len(trials) - 1) // 2]
        for plan in plans[1:]:
            chosen = min(chosen, run_trial(chosen.hyperparameters._replace(plan=plan)), key=_BorderTrial.error_count)

        # A teacher must remove a tenth of the errors. If there are too few errors to show that, the allowance favours
        # the teacher, which is the safer choice on new data.
        max_errors = 0.9 * chosen.error_count() + min(6, 0.003 * len(held_rows))
        train_inputs, held_inputs = (
            ((rows - trainer._mean) / self.scales).astype(np.float32) for rows in (trainer.rows, held_rows)
        )
        n_classes = len(plans[0][0].branch_of_class)
        teacher_outputs = (
            kernel_probabilities(train_inputs, trainer.labels, n_classes, held_inputs, kernel)
            for kernel in _TEACHER_KERNELS
        )
        teacher_errors = [np.count_nonzero(output.argmax(axis=1) != held_labels) for output in teacher_outputs]
        if min(teacher_errors) <= max_errors:
            kernel, noise = _TEACHER_KERNELS[np.argmin(teacher_errors)], chosen.hyperparameters.noise / 4
            distilled = run_trial(_BorderHyperparameters(chosen.hyperparameters.plan, noise, kernel))
            chosen = distilled if distilled.error_count() <= max_errors else chosen

        def brier_score(logit_scale: float) -> float:
            tree = Tree(_with_logit_scale(chosen.nodes, logit_scale))
            probabilities = tree.probabilities(held_rows[:_MAX_CALIBRATION_ROWS])
            return float(brier(probabilities, held_labels[:_MAX_CALIBRATION_ROWS]).sum())

        weight_bits = self._choose_weight_bits(Tree(chosen.nodes, features=True), chosen.error_count() / len(held_rows))
        return chosen.hyperparameters._replace(weight_bits=weight_bits, logit_scale=min(_LOGIT_SCALES, key=brier_score))

    def _choose_weight_bits(self, tree: Tree, error_rate: float) -> int:
        """The fewest bits at which quantisation changes few predictions, compared with the tree's own error rate."""
        if self.rows.dtype.kind == "f":
            return _DEFAULT_WEIGHT_BITS
        rows = self.rows[:: 1 + len(self.rows) // _MAX_HELD_OUT_ROWS]
        predictions, codes = tree.classify(rows), np.ascontiguousarray(rows, "<i2").view(np.uint8)
        for weight_bits in range(MIN_WEIGHT_BITS + 1, MAX_WEIGHT_BITS):
            if (quantise_borders(tree, weight_bits).classify(codes) != predictions).mean() <= 0.04 * error_rate + 1e-4:
                return weight_bits
        return MAX_WEIGHT_BITS

    def _sample_nodes(self, plan: Plan, source: RowFunction | None) -> tuple[Node, ...]:
        rng, border_nodes = np.random.default_rng(self.seed), _border_nodes(plan)
        wanted = [[options.points or DEFAULT_POINTS for options in node.options] for node, _ in border_nodes]
        point_counts, trained = self._points_within_budget(wanted, _DEFAULT_WEIGHT_BITS), []
        for (node, coding), counts in zip(border_nodes, point_counts, strict=True):
            border_sets = []
            for partition, options, count in zip(coding, node.options, counts, strict=True):
                signs = np.append(partition, 0)[node.branch_of_class]  # a class outside this node gets the 0
                decision = partial(self._decision_from_source, source, signs) if source else None
                border_sets.append(
                    sample_borders(self._standardised, signs[self.labels], count, options, rng, decision)
                )
            trained.append(self._node_in_row_units(node, coding, border_sets))
        return tuple(trained)

    def _tune_nodes(
        self, hyperparameters: _BorderHyperparameters, effort: float, targets: Floats | None = None
    ) -> tuple[Node, ...]:
        """`effort` scales the number of steps. `targets` are class probabilities, by default the one-hot labels."""
        plan, noise, kernel, weight_bits, _ = hyperparameters
        rng, border_nodes = np.random.default_rng(self.seed), _border_nodes(plan)
        point_counts = self._points_within_budget([self._wanted_points(node) for node, _ in border_nodes], weight_bits)
        step_microseconds = sum(
            70 + len(counts) * max(counts) * (1.5 + self.rows.shape[1] / 64) for counts in point_counts
        )
        rows, n_classes, trained = self._standardised, len(plan[0].branch_of_class), []
        targets = (np.eye(n_classes, dtype=np.float32)[self.labels] if targets is None else targets).astype(np.float32)
        if kernel is not None:
            synthetic = synthetic_samples_around(rows, self.labels, rng)
            soft_targets = kernel_probabilities(rows.astype(np.float32), self.labels, n_classes, synthetic, kernel)
            rows, targets = np.concatenate([rows, synthetic]), np.concatenate([targets, soft_targets])
        likeliest_classes = targets.argmax(axis=1)
        for (node, coding), counts in zip(border_nodes, point_counts, strict=True):
            in_node = node.branch_of_class[likeliest_classes] >= 0
            branch_targets = targets[in_node] @ (node.branch_of_class[:, None] == np.arange(len(node.branches)))
            branch_targets /= branch_targets.sum(axis=1, keepdims=True)
            epoch_limit = _MAX_EPOCHS * self._count_rows_under(node) / BATCH_SIZE
            steps = int(effort * min(_MAX_STEPS, _FINAL_FIT_MICROSECONDS / step_microseconds, epoch_limit))
            border_sets = tune_borders(
                rows[in_node], branch_targets, coding, counts, noise, max(steps, _MIN_STEPS), rng
            )
            for borders, options in zip(border_sets, node.options, strict=True):
                borders.planes[:, -1] -= np.arctanh(options.threshold)
            trained.append(self._node_in_row_units(node, coding, border_sets))
        return tuple(trained)

    def _count_rows_under(self, node: PlanNode) -> int:
        return int(np.count_nonzero(node.branch_of_class[self.labels] >= 0))

    def _wanted_points(self, node: PlanNode) -> list[int]:
        """The number of tuned points for each partition: its `-s` option, or a default that grows with the rows."""
        limit = _MAX_TUNED_POINTS if self.max_bytes is None else _MAX_TUNED_POINTS_WITH_BUDGET
        default = min(limit, np.sqrt(self._count_rows_under(node)) / 2)
        default *= min(1, len(node.branches) / len(node.options))
        return [options.points or max(2, round(default)) for options in node.options]

    def _points_within_budget(self, wanted: list[list[int]], weight_bits: int) -> list[list[int]]:
        """Scale down the number of points in every partition of every node by one factor, until they fit."""
        n_inputs, factor = self.rows.shape[1], 1.0
        while True:
            point_counts = [[max(1, int(factor * count)) for count in counts] for counts in wanted]
            flat = [count for counts in point_counts for count in counts]
            at_minimum = max(flat, default=1) == 1
            if sum(laid_out_weights(count, n_inputs) for count in flat) <= MAX_WEIGHTS:
                size = sum(borders_bytes(count, n_inputs, weight_bits) for count in flat)
                if self.max_bytes is None or size <= self.max_bytes or at_minimum:
                    return point_counts
            elif at_minimum:
                raise BitfleetError(f"{len(flat)} partitions of {n_inputs} inputs are too many; use --plan balanced")
            factor *= 0.98

    @cached_property
    def _mean(self) -> Floats:
        mean: Floats = self.rows.mean(axis=0, dtype=np.float64)
        return mean

    @cached_property
    def _standardised(self) -> Floats:
        standardised: Floats = (self.rows - self._mean) / self.scales
        return standardised

    def _decision_from_source(self, source: RowFunction, signs: Ints, standardised: Floats) -> Floats:
        """Mills' R = P(right) - P(left), given that the class is on one of the partition's sides."""
        probabilities = source(standardised * self.scales + self._mean)
        decision: Floats = probabilities @ signs / np.maximum(probabilities @ np.abs(signs), 1e-300)
        return decision

    def _node_in_row_units(self, node: PlanNode, coding: Ints, border_sets: Sequence[Borders]) -> Node:
        """Fold the standardisation into the borders."""
        converted = tuple(borders.unstandardised(self._mean, self.scales) for borders in border_sets)
        return Node(Partitions.in_standard_form(converted, coding, 1.0, self.solver), node.branches)


def _with_logit_scale(nodes: tuple[Node, ...], logit_scale: float) -> tuple[Node, ...]:
    """Apply temperature scaling. Solved partitions are left alone, since it would change their predicted classes."""
    return tuple(
        Node(replace(node.split, unit=logit_scale), node.branches)
        if isinstance(node.split, Partitions) and node.kind != NodeKind.SOLVED
        else node
        for node in nodes
    )


def _border_nodes(plan: Plan) -> list[tuple[PlanNode, Ints]]:
    """The nodes that are made of borders, each with its coding matrix."""
    return [(node, node.coding) for node in plan if node.coding is not None]


def _as_border_node(node: PlanNode) -> PlanNode:
    """Turn a table node into a border node, so that the search can score a whole tree without training tables."""
    if node.coding is not None:
        return node
    coding = TWO_SIDES if len(node.branches) == 2 else one_vs_rest(len(node.branches))
    return replace(node, coding=coding, options=(NodeOptions(),) * len(coding))
