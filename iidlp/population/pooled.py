"""Units for parameters that declare none, from a fit in which everyone is alike.

The fit's estimate becomes the centre of the default prior, and the precision of one answer there
its width, as in the unit-information prior of Kass and Wasserman (1995). Both follow any change in
the designs' units. The prior around them is still the wide one of a parameter without units.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import rows, trees
from iidlp.base.types import Answer, Array, Design, Hidden
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.population.base import Examples

_STARTS, _CLIMBS, _STEPS = 128, 3, 25  # Of each kind of start, the few best are climbed from.
_DECADES = (
    -4.0,
    2.0,
)  # A starting magnitude is within these of a number in a design, or its inverse.
_LENGTHS = np.r_[0, 4.0 ** np.arange(-3, 4), 0.5]  # tried along each step
_LONGEST_STEP = 2.0  # of an output on a logarithmic scale, before `_LENGTHS`
_WIDTH = 0.5  # times the standard error that one answer would leave


def bands(
    behaviour: Behaviour,
    constrain: Callable[[Array], Hidden],
    free: Sequence[str],
    examples: Examples,
) -> Hidden:
    """The shift and the stretch [2, *shape] of the outputs of the `free` parameters.

    `constrain` maps outputs [P] to parameters. Too few answers leave the outputs as they are.
    """
    declared, table = (
        behaviour.declared,
        jax.lax.stop_gradient((examples.designs, examples.answers)),
    )
    is_free = declared.per_output(lambda name, _: name in free)
    linear = declared.per_output(lambda _, constraint: constraint.linear)
    count = jnp.maximum(examples.answered, 1)
    # Other outputs are of order one. A few made-up answers keep a perfect fit finite.
    penalty, made_up = ~is_free / count, declared.size / (2 * count + declared.size)

    def term(outputs: Array, design: Design, answer: Answer) -> Array:
        distribution = behaviour(constrain(outputs), design)
        value = answer_kinds.log_probability(distribution, answer)
        if answer_kinds.count_answers(distribution):
            logs = answer_kinds.log_probabilities(distribution)
            value += made_up * (logs.mean(where=logs > answer_kinds.IMPOSSIBLE) - value)
        return value - penalty @ outputs**2 / 2

    def merit(outputs: Array) -> Array:
        value = jax.vmap(term, (None, 0, 0))(outputs, *table).mean()
        return jnp.where(jnp.isnan(value), -jnp.inf, value)

    def step(now: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        """One of Berndt, Hall, Hall and Hausman (1974), which no change of units affects."""
        outputs = now[0]
        scores = jax.vmap(jax.grad(term), (None, 0, 0))(outputs, *table)
        size = jnp.sqrt(jnp.mean(scores**2, 0) + penalty)
        scores = jnp.nan_to_num(scores / size)
        matrix = jnp.matmul(scores.T, scores, precision="highest") / len(scores)
        matrix = jnp.fill_diagonal(matrix, 1.0001, inplace=False)
        root = rows.inverse_root(matrix[..., None])[0][..., 0]
        move = jnp.where(size > 0, root @ (scores.mean(0) @ root) / size, 0)
        move /= jnp.max(abs(move) / _LONGEST_STEP, where=~(linear & is_free), initial=1.0)
        trials = outputs + _LENGTHS[:, None] * jnp.nan_to_num(move)
        return (trials[jnp.argmax(jax.vmap(merit)(trials))], size), None

    starts = _starts(table, linear) * is_free
    best = jax.lax.top_k(jax.vmap(jax.vmap(merit))(starts), _CLIMBS)[1]
    starts = jnp.take_along_axis(starts, best[..., None], 1).reshape(-1, declared.size)
    ends, sizes = jax.vmap(lambda x: jax.lax.scan(step, (x, x), length=_STEPS)[0])(starts)
    shift, size = trees.take((ends, sizes), jnp.argmax(jax.vmap(merit)(ends)))
    stretch = jnp.where(linear, _WIDTH / size, jnp.minimum(_WIDTH / size, 1))
    known = (examples.answered > 2 * declared.size) & (size > 0) & (size < jnp.inf)
    found = declared.unstack(
        jnp.stack([jnp.where(known, shift, 0), jnp.where(known, stretch, 1)], 1)
    )
    return {name: found[name] for name in free}


def _starts(table: tuple[Design, Answer], linear: np.ndarray) -> Array:
    """Outputs [2, starts, P]: with real parameters at zero, and then at the rows' numbers."""
    numbers = jnp.hstack([trees.as_float(leaf).ravel() for leaf in jax.tree.leaves(table)])
    places, decades, signs = np.random.default_rng(0).random((3, 2, _STARTS, len(linear)))
    picked = jnp.nan_to_num(numbers[(places * len(numbers)).astype(int)])
    logs = jnp.log(jnp.where(picked == 0, 1, abs(picked)))
    logs = np.sign(signs - 0.5) * (logs + np.log(10) * np.interp(decades, (0, 1), _DECADES))
    return jnp.where(linear, picked * np.arange(2)[:, None, None], logs)
