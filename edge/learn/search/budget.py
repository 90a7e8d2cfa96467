"""Dividing the budgets of flash, instructions and RAM among the parts of a model.

Every cost here is an upper bound, so a model that is trained in the resulting shape always fits.
"""

import math
from dataclasses import replace
from typing import NamedTuple, TypeVar

from bitfleet._edge.blob import sizes
from bitfleet._edge.blob.nodes import count_inputs
from bitfleet._edge.cost import instructions
from bitfleet._edge.cost.ram import planned_ram_bytes
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.blocks import Octaves
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.hyperplanes import MAX_BITS, MAX_WEIGHTS
from bitfleet._edge.inference.sensor_check import DETECTED
from bitfleet._edge.learn.borders import trees
from bitfleet._edge.learn.compress import shrink
from bitfleet._edge.learn.encoder import codebook, projections
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.encoder.sensor_check import CheckPlan
from bitfleet._edge.learn.encoder.supersets import Superset
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.tables.shape import Shape, min_tables_bytes, min_tables_instructions, tables_within

C = TypeVar("C", bound=Candidate)

_TUNED_SHARE, _OTHER_SHARE = 0.04, 0.3  # the classifier's share of the instructions; tuned tables are cheap
_OPTIONS = ("flash", "bytes"), ("instructions", "instructions"), ("ram", "bytes")  # in the order of a cost's fields


class Cost(NamedTuple):
    flash_bytes: float
    instructions: float
    ram_bytes: float

    def is_within(self, limit: "Cost") -> bool:
        return all(amount <= most for amount, most in zip(self, limit, strict=True))


def affordable(task: TrainingTask, candidates: list[C]) -> list[C]:
    """The candidates that fit the budgets. If none does, the error names the smallest budget that would work."""
    options, limit = task.options, _limit(task)
    if options.sensing == "none" and options.bits is not None:
        min_bits = min(candidate.encoder.bits for candidate in candidates)
        if not (candidates := [candidate for candidate in candidates if candidate.encoder.bits <= options.bits]):
            raise BitfleetError(f"--sensing none sends 16 bits a feature, so at least {min_bits} here; raise --bits")
    costs = {each: min_cost(task, each) for each in candidates}  # this reads the plan, so a bad one fails early
    # Each budget is held against the candidates that the earlier ones have left, so the figure in an error works.
    for index, (option, unit) in reversed(list(enumerate(_OPTIONS))):
        if (least := min(cost[index] for cost in costs.values())) > limit[index]:
            least = _least_flash(task, list(costs), int(least)) if option == "flash" else least
            advice = f"the smallest that works is {math.ceil(least)} {unit}"
            raise BitfleetError(f"--{option} {limit[index]} is too small for this data; {advice}")
        costs = {candidate: cost for candidate, cost in costs.items() if cost[index] <= limit[index]}
    return list(costs)


def _least_flash(task: TrainingTask, candidates: list[C], flash_bytes: int) -> int:
    """A larger image has longer length fields, so measure again at the size that was needed, until it is enough."""
    larger = replace(task, options=replace(task.options, flash_bytes=flash_bytes))
    needed = int(min(min_cost(larger, candidate).flash_bytes for candidate in candidates))
    return flash_bytes if needed <= flash_bytes else _least_flash(task, candidates, needed)


def is_affordable(task: TrainingTask, candidate: Candidate) -> bool:
    return min_cost(task, candidate).is_within(_limit(task))


def min_cost(task: TrainingTask, candidate: Candidate) -> Cost:
    """The smallest budgets in which training on this candidate succeeds."""
    if isinstance(candidate, Superset):
        candidate = candidate.subset(candidate.cheapest)
    shape = _min_shape(task, candidate)
    return _with_least_classifier(task, candidate, shape, _encoder_cost(task, candidate, shape))


def classifier_limits(task: TrainingTask, encoder: Encoder) -> tuple[int | None, float]:
    """The bytes and the instructions that a finished encoder leaves for the classifier. None is no limit."""
    flash, spent = task.options.flash_bytes, _encoder_instructions(task, encoder)
    max_bytes = None if flash is None else flash - _fixed_bytes(task, encoder, encoder.bits)
    return max_bytes, _limit(task).instructions / instructions.MARGIN - spent


def min_classifier_bytes(task: TrainingTask, n_inputs: int) -> int:
    """The least size in which counted tables or a tree, whichever the task wants, can be trained."""
    is_counted = task.options.flat_method == "counted"
    return shrink.min_bytes(len(task.classes)) if is_counted else trees.min_bytes(n_inputs, task.classes, task.options)


def fits(task: TrainingTask, params: Hyperparameters) -> bool:
    """Whether the encoder fits its share of the budgets, with all the candidate's features and all the bits."""
    return _fits(task, params, _full_shape(task, params))


def fitted_shape(task: TrainingTask, params: Hyperparameters) -> Shape:
    """The dimensions that come nearest to these hyperparameters and fit the budgets."""
    candidate, n_classes = params.candidate, len(task.classes)
    if not task.learns_hyperplanes(candidate):
        shape = Shape(params.bits, 0, params.weight_bits, params.density, 1, params.width, params.cell_bits)
        return tables_within(shape, n_classes, *classifier_limits(task, candidate.encoder))
    shape, smallest = _full_shape(task, params), _min_shape(task, candidate)
    if not task.options.budgeted and not _fits(task, params, shape):  # a default model's size is not a promise
        return tables_within(shape, n_classes, None)
    if params.stump_share:  # stumps need every feature, so the bits give way
        fewer_bits = range(shape.bits, max(smallest.bits, shape.bits // 3) - 1, -1)
        options = (_with_stumps(task, replace(shape, bits=bits), params.stump_share) for bits in fewer_bits)
        shape = next((each for each in options if _fits(task, params, each)), shape)
    while not _fits(task, params, shape):  # drop features while they are many, and bits once features are few
        fewer_features = shape.features - 1 - shape.features // 40
        still_many = 4 * fewer_features > min(shape.bits, 3 * candidate.encoder.n_features)
        if fewer_features >= smallest.features and (still_many or shape.bits <= smallest.bits):
            shape = replace(shape, features=fewer_features)
        elif shape.bits > smallest.bits:
            shape = replace(shape, bits=shape.bits - 1 - shape.bits // 40)
        else:
            shape = smallest
            break
    spent = _encoder_cost(task, candidate, shape)
    max_bytes = max(task.flash_bytes - spent.flash_bytes, min_tables_bytes(shape.bits, n_classes))
    max_instructions = (_limit(task).instructions - spent.instructions) / instructions.MARGIN
    return tables_within(shape, n_classes, max_bytes, max_instructions)


def _limit(task: TrainingTask) -> Cost:
    options = task.options
    return Cost(
        *(math.inf if most is None else most for most in (options.flash_bytes, options.instructions, options.ram_bytes))
    )


def _full_shape(task: TrainingTask, params: Hyperparameters) -> Shape:
    """Its bits are the hyperplanes', so they leave out those of any projections and sensor check."""
    n_features = params.candidate.encoder.n_features
    bits = min(
        params.bits - task.agnostic_bits * task.selects_features, _max_sign_bits(task), MAX_WEIGHTS // n_features
    )
    return Shape(bits, n_features, params.weight_bits, params.density, 1, params.width, params.cell_bits)


def _max_sign_bits(task: TrainingTask) -> int:
    return (task.options.bits or MAX_BITS) - task.check_bits


def _with_stumps(task: TrainingTask, shape: Shape, share: float) -> Shape:
    class_bits = shape.bits - task.agnostic_bits
    return replace(shape, density=1.0, stumps=max(min(round(share * class_bits), class_bits - 1), 0))


def _fits(task: TrainingTask, params: Hyperparameters, shape: Shape) -> bool:
    limit, candidate = _limit(task)._replace(flash_bytes=task.flash_bytes), params.candidate
    if limit == (math.inf,) * 3:
        return True
    cost, smallest = _encoder_cost(task, candidate, shape), _min_shape(task, candidate)
    # What is left after the least that any model needs is shared between the encoder and the tables.
    least = _least_encoder_cost(task, candidate, smallest)
    least_model = _with_least_classifier(task, candidate, smallest, least)
    shares = params.hyperplanes_share, 1 - (_TUNED_SHARE if task.keeps_tuned_tables else _OTHER_SHARE), 1
    allowance = Cost(
        *(
            own + share * (most - whole)
            for own, share, most, whole in zip(least, shares, limit, least_model, strict=True)
        )
    )
    return cost.is_within(allowance) and _with_least_classifier(task, candidate, shape, cost).is_within(limit)


def _least_encoder_cost(task: TrainingTask, candidate: Candidate, smallest: Shape) -> Cost:
    """The cost that no choice can avoid. If features are selected, all that they need is a choice."""
    least = _encoder_cost(task, candidate, smallest)
    if not task.selects_features:
        return least
    sampling = instructions.MARGIN * instructions.sampling_instructions(candidate.encoder)
    return Cost(least.flash_bytes - sizes.front_end_bytes(candidate.encoder.front_end), sampling, 0)


def _min_shape(task: TrainingTask, candidate: Candidate) -> Shape:
    """The smallest shape: enough bits to number the classes, and one feature if features can be pruned."""
    encoder = candidate.encoder
    if not task.learns_hyperplanes(candidate):
        return Shape(encoder.bits)
    features = 1 if encoder.landmarks is None and not task.selects_features else encoder.n_features
    return Shape(min(_max_sign_bits(task), max(1, (len(task.classes) - 1).bit_length())), features)


def _fixed_bytes(task: TrainingTask, encoder: Encoder, bits: int) -> int:
    """The size of an image with this encoder as it is, not counting the classifier."""
    codebook_bytes = codebook.reserved_bytes(bits) if task.options.compact else 0
    is_kept = encoder.sensor_check is not None and task.sensor_check is None  # its check may meet new classes
    other_bytes = codebook_bytes + sizes.excused_bytes(len(task.classes)) * is_kept
    return sizes.bytes_without_classifier(encoder, task.classes, task.options.flash_bytes) + other_bytes


def _encoder_instructions(task: TrainingTask, encoder: Encoder) -> float:
    """The estimate for this encoder as it is. It is needed only under a budget, and takes a while."""
    if task.options.instructions is None:
        return 0
    stages = instructions.sampling_instructions, instructions.feature_instructions, instructions.code_instructions
    return sum(stage(encoder) for stage in stages)


def _encoder_cost(task: TrainingTask, candidate: Candidate, shape: Shape) -> Cost:
    """The cost of a model whose encoder is the candidate, trained to this shape, not counting the classifier."""
    encoder, n_features = candidate.encoder, shape.features or candidate.encoder.n_features
    bits, check = shape.bits + task.check_bits, task.sensor_check
    flash, count = 0, _encoder_instructions(task, encoder)
    if shape.features:
        dropped = encoder.n_features - shape.features
        flash += shape.hyperplanes_bytes() - sizes.front_end_saving(encoder.front_end, dropped)
        count += shape.hyperplanes_instructions() - instructions.PER_FEATURE * dropped
    if task.value_bits:  # only a model with no budget has these, so only their size matters
        n_values, width = task.values(encoder.n_features_before_filters)
        flash += sizes.projections_bytes(projections.ROWS, encoder.n_features_before_filters, n_values, width)
        bits += n_values * width
    if check is not None:
        flash += sizes.sensor_check_bytes(check.n_channels, n_features, check.terms)
        count += _check_instructions(encoder, check) if task.options.instructions else 0
    flash += _fixed_bytes(task, encoder, bits)
    ram = planned_ram_bytes(
        encoder, n_features, bits, len(task.classes), compact=task.options.compact, checked=check is not None
    )
    return Cost(flash, instructions.MARGIN * count, ram)


def _check_instructions(encoder: Encoder, check: CheckPlan) -> float:
    length, n_read = (
        encoder.front_end.config.block(Octaves).remaining(encoder.signal.window),
        encoder.channels_read.sum(),
    )
    checking = instructions.sensor_check_instructions(
        check.n_channels, int(n_read), length, len(DETECTED) * check.terms
    )
    return checking + instructions.fault_instructions(check.bits)


def _with_least_classifier(task: TrainingTask, candidate: Candidate, shape: Shape, encoder: Cost) -> Cost:
    n_classes, n_inputs = (
        len(task.classes),
        shape.bits + task.check_bits if shape.features else count_inputs(candidate.encoder),
    )
    flash, count = min_tables_bytes(n_inputs, n_classes), min_tables_instructions(n_inputs, n_classes)
    if not (task.keeps_tuned_tables or n_classes == 1):
        flash = max(flash, min_classifier_bytes(task, n_inputs))
        count = instructions.max_classifier_instructions(flash, n_inputs)
    return Cost(encoder.flash_bytes + flash, encoder.instructions + instructions.MARGIN * count, encoder.ram_bytes)
