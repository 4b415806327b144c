"""The history H: flat rows of who was asked what and what they answered."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.types import Answer, Array, Design, Hidden, Tree
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour


class HasBehaviour(Protocol):
    """A `Model`, as far as a history needs one."""

    @property
    def behaviour(self) -> Behaviour:
        """How people answer."""


class History(struct.PyTreeNode):
    """A buffer of C rows, of which the first `size` are filled.

    Its shape is fixed, so adding rows compiles nothing anew, and fits visit answered rows only.
    Build one with `make_history` or `empty_history`.

    Attributes:
        person: [C], the number of each row's person.
        context: [C, F]. Without contexts F is zero.
        design: [C, ...], what was asked.
        answer: [C, ...].
        mask: [C], true where the row holds an answer.
        size: [], how many rows are filled, answered or not.

    >>> history = iidlp.make_history(None, [5.0, 9.0, 7.0], [1, 0, 1]).prefix(2)
    >>> history.mask.tolist()
    [True, True, False]
    """

    person: Array
    context: Array
    design: Design
    answer: Answer
    mask: Array
    size: Array

    @property
    def capacity(self) -> int:
        """C."""
        return self.mask.shape[-1]

    def answered(self) -> tuple[Array, Array]:
        """The indices of answered rows [C], padded with the first of them, and their count.

        Reading only these rows keeps whatever the others hold out of values and gradients.
        """
        (rows,) = jnp.nonzero(self.mask, size=self.capacity, fill_value=-1)
        return jnp.where(rows < 0, jnp.argmax(self.mask), rows), self.mask.sum()

    def by_person(self) -> tuple[Array, Array]:
        """The rows [C] in order of person, and whose they are. Unanswered rows are last."""
        owners = jnp.where(self.mask, self.person, jnp.iinfo(jnp.int32).max)
        order = jnp.lexsort((owners, ~self.mask))
        return order, owners[order]

    def evenly_spaced(self, count: int) -> Array:
        """Indices [count] spread evenly over the answered rows, or over the buffer if none is."""
        order, answered = self.answered()
        share = jnp.arange(count) / count
        return jnp.where(
            answered > 0, order[(share * answered).astype(int)], share * self.capacity
        ).astype(int)

    def rows(self, index: Array) -> tuple[Array, Design, Answer]:
        """The contexts, designs and answers at `index`, which must be in range."""
        return trees.gather((self.context, self.design, self.answer), index)

    def prefix(self, size: Array | int) -> "History":
        """The history as it was after `size` rows."""
        mask = self.mask & (jnp.arange(self.capacity) < size)
        return self.replace(mask=mask, size=jnp.minimum(self.size, size))

    def grow(self, capacity: int) -> "History":
        """The same rows in a larger buffer. Functions of the new shape compile again."""

        def pad(leaf: Array) -> Array:
            return jnp.pad(leaf, [(0, capacity - len(leaf))] + [(0, 0)] * (leaf.ndim - 1))

        return self._with(jax.tree.map(pad, self._columns()), self.size)

    def append(self, new: "History") -> tuple["History", Array]:
        """Adds the rows of a full history, or none of them and `Status.OVERFLOW`."""
        old_shapes, new_shapes = _row_shapes(self._columns()), _row_shapes(new._columns())
        if old_shapes != new_shapes:
            raise ValueError(
                f"the history's contexts, designs and answers have shapes {old_shapes[1:4]}, "
                f"but the new rows have {new_shapes[1:4]}"
            )
        overflow = self.size + new.capacity > self.capacity
        where = jnp.where(overflow, self.capacity, self.size) + jnp.arange(new.capacity)

        def write(old: Array, rows: Array) -> Array:
            dtype = jnp.promote_types(old.dtype, rows.dtype)
            return old.astype(dtype).at[where].set(rows.astype(dtype), mode="drop")

        columns = jax.tree.map(write, self._columns(), new._columns())
        size = jnp.where(overflow, self.size, self.size + new.capacity)
        return self._with(columns, size), flag(overflow, Status.OVERFLOW)

    def _columns(self) -> tuple[Array, Array, Design, Answer, Array]:
        return self.person, self.context, self.design, self.answer, self.mask

    def _with(self, columns: tuple[Array, Array, Design, Answer, Array], size: Array) -> "History":
        return History(*columns, size)


def make_history(
    contexts: Array | None,
    designs: Design,
    answers: Answer,
    *,
    mask: Array | None = None,
    people: Array | None = None,
) -> History:
    """A full history from R rows.

    Args:
        contexts: [R, F], or None for a model without context.
        designs: The design of each row, [R, ...].
        answers: The answer of each row, [R, ...].
        mask: [R], false where the answer is missing. Such rows may hold anything.
        people: An integer naming the person of each row. By default every row is a new person.

    Returns:
        A history whose capacity is R.

    >>> iidlp.make_history([[0.3], [1.2]], designs=[5.0, 9.0], answers=[1, 0]).capacity
    2
    """
    designs = trees.as_arrays(designs)
    contexts = as_contexts(contexts, designs)
    count = len(contexts)
    columns = (
        person_numbers(np.arange(count) if people is None else people),
        contexts,
        designs,
        trees.as_arrays(answers),
        jnp.ones(count, bool) if mask is None else jnp.asarray(mask, bool),
    )
    trees.length(columns, "people, contexts, designs, answers and mask")
    if columns[0].ndim > 1 or columns[-1].ndim > 1:
        raise ValueError(f"people and mask must have shape [{count}]")
    return History(*columns, size=jnp.int32(count))


def empty_history(
    model: HasBehaviour,
    context: Array | None = None,
    design: Design = None,
    *,
    capacity: int = 1024,
) -> History:
    """A history with no rows, to start a study from.

    Args:
        model: The model, whose behaviour gives the shape of an answer.
        context: An example of a context [F], or None for a model without context.
        design: An example of a design.
        capacity: C. Called from Python, `observe` doubles it when it is reached.

    Returns:
        A history in the shapes of the examples.

    >>> iidlp.empty_history(iidlp.Model(iidlp.posted_price), design=9.0, capacity=8).context.shape
    (8, 0)
    """
    context = jnp.zeros(0) if context is None else context
    if capacity < 1 or np.ndim(context) != 1 or design is None:
        raise ValueError("a history needs a positive capacity, one context [features] and a design")
    design = trees.as_arrays(design)
    answer = jax.eval_shape(
        lambda: answer_kinds.probe(model.behaviour, design).sample(seed=jax.random.key(0))
    )
    if answer_kinds.count_for(model.behaviour, design):
        answer = jax.ShapeDtypeStruct((), jnp.int32)
    columns = jax.tree.map(
        lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype),
        (trees.as_float(context), design, answer),
    )
    nobody = jnp.zeros(capacity, jnp.int32)
    return make_history(*columns, mask=nobody, people=nobody).replace(size=jnp.int32(0))


def check_history(behaviour: Behaviour, history: History) -> Array:
    """The `Status` of the answered rows: whether each has a likelihood and a gradient."""

    def check(context: Array, design: Design, answer: Answer) -> tuple[Array, Array]:
        def likelihood(raw: Hidden) -> Array:
            return answer_kinds.log_likelihood(behaviour, behaviour.constrain(raw), design, answer)

        value, slopes = jax.value_and_grad(likelihood)(behaviour.generic_outputs())
        finite = trees.all_finite((context, slopes)) & ~jnp.isnan(value)
        allowed = trees.all_finite(answer)
        if count := answer_kinds.count_for(behaviour, design):
            allowed = jnp.any(answer == jnp.arange(count)) & ~(finite & jnp.isneginf(value))
        return ~allowed, allowed & ~finite

    invalid, non_finite = jax.vmap(check)(history.context, history.design, history.answer)
    return flag(invalid & history.mask, Status.INVALID_ANSWER) | flag(
        non_finite & history.mask, Status.NON_FINITE_INPUT
    )


def as_contexts(contexts: ArrayLike | None, rows: Tree = None) -> Array:
    """Contexts [N, F] as floats. None stands for no features: for each of `rows`, or for one."""
    if contexts is None:
        return jnp.zeros((1 if rows is None else trees.length(rows, "designs"), 0))
    if (contexts := trees.as_float(contexts)).ndim != 2:
        raise ValueError(f"contexts must have shape [people, features], not {contexts.shape}")
    return contexts


def person_numbers(people: ArrayLike) -> Array:
    """People's numbers as 32-bit integers, which they must fit: wrapping would merge people."""
    if isinstance(people, jax.core.Tracer):
        return jnp.asarray(people, jnp.int32)
    numbers = np.asarray(people)
    if numbers.dtype.kind not in "iu" or np.any(numbers.astype(np.int32) != numbers):
        raise ValueError(
            "people must be integers below 2**31: number them, with pandas.factorize say"
        )
    return jnp.asarray(numbers, jnp.int32)


def _row_shapes(columns: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.shape[1:], columns)
