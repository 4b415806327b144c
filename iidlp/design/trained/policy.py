"""A trained network as a `Policy`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Answer, Array, Design, Key, Tree
from iidlp.design.base import Decision, Policy
from iidlp.design.period import Period
from iidlp.design.trained import network
from iidlp.design.trained.coordinates import Coordinates, Standard, flattened
from iidlp.models import answers as answer_kinds
from iidlp.models.history import History
from iidlp.models.likelihood import sum_answered
from iidlp.population.model import Model

_MOST_LEVELS = 16  # of an answer that is read as a level, and not as a count
_LINEAR = 4.0  # An input grows as a logarithm beyond about this many standard deviations.
_FARTHEST = 12.0  # that a design's coordinates are read as

type Shapes = tuple[tuple[str, tuple[int, ...]], ...]
"""The path and the shape of each leaf of a pytree."""


class Signature(NamedTuple):
    """What a model and a history must have in common with those that a policy was trained on."""

    parameters: Shapes
    context: Shapes
    design: Shapes
    answer: Shapes
    options: int | None  # K, if answers can be listed

    @classmethod
    def of(cls, model: Model, history: History) -> "Signature":
        """That of a study."""

        def shapes(column: Tree) -> Shapes:
            leaves = jax.tree.leaves_with_path(column)
            return tuple(
                (jax.tree_util.keystr(path, simple=True, separator="."), leaf.shape[1:])
                for path, leaf in leaves
            )

        parameters = tuple((name, one.shape) for name, one in model.behaviour.declared)
        columns = shapes(history.context), shapes(history.design), shapes(history.answer)
        options = answer_kinds.count_for(model.behaviour, trees.take(history.design, 0))
        return cls(parameters, *columns, options)

    def numbers(self, answer: Answer) -> Array:
        """One answer as a vector, with an indicator for each option if there are a few."""
        if self.options is not None and 2 < self.options <= _MOST_LEVELS:
            return jax.nn.one_hot(answer, self.options)
        return flattened(answer)


class TrainedPolicy(Policy):
    """A policy from `train_policy`, `optimise_fixed_design` or `load_policy`.

    It needs no learner and no candidates. Each design is a function of the answered rows, in any
    order, of the person's context, and of how many questions have been put. People may arrive in
    cohorts of any size. Once it has asked as many as it was trained for, it ends the study.

    Attributes:
        layers: The network's weights by name.
        coordinates: The map from its outputs to designs.
        answers, contexts: How it standardises those.
        sizes: The `periods`, `cohort` and `questions` that it was trained for, and its own.
        signature: The shapes of the study that it was trained for.

    >>> def begin(key, model, policy: iidlp.TrainedPolicy):  # `train_policy` shows it in full.
    ...     state = iidlp.init(key, model, policy, iidlp.empty_history(model, design=0.0))
    ...     return iidlp.propose(key, state)
    """

    layers: network.Layers
    coordinates: Coordinates
    answers: Standard
    contexts: Standard
    sizes: network.Sizes = static()
    signature: Signature = static()

    handles_padding = True
    searches = True

    def init(self, key: Key, model: Model, history: History) -> None:
        """It has no state, and refuses a study that is unlike those that it was trained on."""
        given = Signature.of(model, history)
        for name, own, other in zip(Signature._fields, self.signature, given, strict=True):
            if own != other:
                raise ValueError(
                    f"the policy was trained with {name} {_described(own)}, but this study has "
                    f"{_described(other)}"
                )

    def decide(self, key: Key, period: Period, state: None) -> Decision:
        """The network's designs, for as many people as it was trained for."""
        sizes, history = self.sizes, period.history
        if period.questions != sizes.questions:
            raise ValueError(
                f"the policy was trained with questions={sizes.questions}, not {period.questions}"
            )
        places = period.asked // sizes.questions + jnp.arange(len(period.contexts))
        wanted = places < sizes.periods * sizes.cohort
        number, seat = jnp.divmod(jnp.where(wanted, places, 0), sizes.cohort)
        totals = [one[..., None] for one in self._totals(period)]
        like = trees.take(history.design, 0)
        designs = self.designs(self.emit(number, seat, totals, period.contexts), like)
        return Decision(trees.take(designs, (..., 0)), wanted=wanted[:, None], stop=~wanted[0])

    def encode(self, contexts: Array, designs: Design, answers: Answer) -> Array:
        """The codes [S, M] of rows, which are on the last axis of each argument."""

        def inputs(context: Array, design: Design, answer: Answer) -> Array:
            rest = [self.answers(self.signature.numbers(answer)), self.contexts(context)]
            place = self.coordinates.locate(design).clip(-_FARTHEST, _FARTHEST)
            return jnp.concatenate([place, _tamed(jnp.concatenate(rest))])

        return network.encode(self.layers, jax.vmap(inputs, -1, -1)(contexts, designs, answers))

    def emit(self, period: Array, seat: Array, totals: list[Array], contexts: Array) -> Array:
        """`network.emit` for people with `contexts` [N, F]."""
        features = _tamed(self.contexts(contexts)).T[..., None]
        return network.emit(self.layers, self.sizes, period, seat, totals, features)

    def designs(self, coordinates: Array, like: Design) -> Design:
        """The designs [N, Q, ..., B] at `coordinates` [Q, V, N, B]."""
        batch = jax.vmap(lambda one: self.coordinates.design(one, like), -1, -1)
        return jax.vmap(jax.vmap(batch), 2)(coordinates)

    def _totals(self, period: Period) -> list[Array]:
        """The sum of the codes of all answers [S, 1], and if `personal` of each person's [S, N]."""
        history = period.history
        if not self.sizes.width:
            return [jnp.zeros((0, 1))]

        def subtotal(rows: Array, live: Array) -> list[Array]:
            columns = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), history.rows(rows))
            codes = jnp.where(live, self.encode(*columns), 0)
            if not self.sizes.personal:
                return [codes.sum(1, keepdims=True)]
            theirs = trees.as_float(history.person[rows, None] == period.people)
            return [codes.sum(1, keepdims=True), jnp.matmul(codes, theirs, precision="highest")]

        return sum_answered(subtotal, history)


def _tamed(values: Array) -> Array:
    return _LINEAR * jnp.arcsinh(values / _LINEAR)


def _described(shapes: Shapes | int | None) -> str:
    if not isinstance(shapes, tuple):
        return str(shapes)
    return ", ".join(f"{name} {list(shape)}".strip() for name, shape in shapes)
