"""The network from a history to the coordinates of the next designs.

As in Deep Adaptive Design (Foster et al., 2021), each answered row is encoded alone and the codes
are summed, so the order of the rows does not matter. The sums also give a few *landmarks*: means
of the earlier rows, weighted by learnt attention. A design is a mixture of the landmarks' designs
plus a step of a learnt length, so a policy can close in on a point over many orders of magnitude.
The step is an offset from a *plan*, which has an entry for each period and seat in the cohort. A
fixed design is the plan alone.

Arrays have their M rows or people on the last axis, where a CPU vectorises.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base.streams import Stream
from iidlp.base.types import Array

type Layers = dict[str, Array]
"""The weights by name. A kernel is [outputs, 1 + inputs], and its first column is the bias."""
TABLES = {"plan": 1.0, "period": 0.5, "seat": 0.0}
"""The weights that are looked up and are no kernels, with their standard deviations at first."""

_LANDMARKS = 8
_LONGEST_LOGIT = 20.0  # so that exponentials, and their squares in a gradient, stay in range
_UNSEEN = 1e-15  # the attention that a landmark has before there is any row
_LONGEST_STEP = 4.0  # as a multiple of its length at the start of training
_SHARPNESS = 3.0  # of attention, by which it learns faster than the rest
_QUIET = 0.1  # how large the last layer starts, so that the first designs are near the plan's


class Sizes(NamedTuple):
    """What sets the shapes of the weights."""

    periods: int  # T
    cohort: int  # N
    questions: int  # Q
    numbers: int  # V, in a design
    features: int  # F
    inputs: int  # I: a row's design, then its answer and its context
    width: int  # H, or 0 for a fixed design
    personal: bool  # whether a person's own answers are also summed apart

    @property
    def totals(self) -> int:
        """S, the size of a row's code."""
        return self.width // 2 + _LANDMARKS * (1 + self.inputs)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of the weights."""
        width, each = self.width, self.questions
        plan: dict[str, tuple[int, ...]] = {
            "plan": (self.periods, self.cohort, each * self.numbers)
        }
        if not width:
            return plan
        return plan | {
            "row": (width, 1 + self.inputs),
            "code": (width // 2 + _LANDMARKS, 1 + width),
            "period": (self.periods, width),
            "seat": (self.cohort, width),
            "summary": (width, 1 + (1 + self.personal) * self.totals + self.features),
            "hidden": (width, 1 + width),
            "design": (each * (2 * self.numbers + (1 + self.personal) * _LANDMARKS), 1 + width),
        }


def initial(stream: Stream, sizes: Sizes) -> Layers:
    """Random weights, whose designs are about as spread as random ones."""

    def one(number: int, name: str, shape: tuple[int, ...]) -> Array:
        scale = TABLES.get(name, (_QUIET if name == "design" else 1) / shape[1] ** 0.5)
        return scale * stream.at(number).normal(*shape)

    return {name: one(n, name, shape) for n, (name, shape) in enumerate(sizes.shapes.items())}


def encode(layers: Layers, inputs: Array) -> Array:
    """The codes [S, M] of rows with `inputs` [I, M]. A history's totals are their sum."""
    outputs = _affine(layers["code"], jax.nn.silu(_affine(layers["row"], inputs)))
    logits, plain = jnp.split(outputs, [_LANDMARKS])
    attention = jnp.exp(_limited(_SHARPNESS * logits))
    return jnp.concatenate([attention, jax.lax.collapse(attention[:, None] * inputs, 0, 2), plain])


def emit(
    layers: Layers, sizes: Sizes, period: Array, seat: Array, totals: list[Array], contexts: Array
) -> Array:
    """The coordinates [Q, V, N, B] of the designs of N people, in each of B experiments.

    Args:
        layers: The weights.
        sizes: Theirs.
        period: [N], each person's in the plan.
        seat: [N], and their place in that period's cohort.
        totals: Those of everyone's rows [S, 1, B], and if `personal` of each one's own [S, N, B].
        contexts: The people's, standardised [F, N, 1].
    """
    shape, each = (len(seat), totals[0].shape[-1]), (sizes.questions, sizes.numbers)
    plan = layers["plan"][period, seat].T.reshape(*each, -1, 1)
    if not sizes.width:
        return jnp.broadcast_to(plan, (*each, *shape))
    summaries, landmarks = zip(*(_read(sizes, one) for one in totals), strict=True)
    known = _joined([*summaries, contexts], shape)
    place = (layers["period"][period] + layers["seat"][seat]).T[..., None]
    units = jax.nn.silu(_affine(layers["summary"], known) + place)
    units += jax.nn.silu(_affine(layers["hidden"], units))
    outputs = _affine(layers["design"], units).reshape(sizes.questions, -1, *shape)
    step, length, logits = jnp.split(outputs, [sizes.numbers, 2 * sizes.numbers], 1)
    shares = jnp.exp(_limited(logits))
    total, mixed = jnp.zeros(()), jnp.zeros(())
    for share, mark in zip(jnp.unstack(shares, axis=1), _joined(landmarks, shape), strict=True):
        total, mixed = total + share[:, None], mixed + share[:, None] * mark
    stretch = _LONGEST_STEP / (1 + (_LONGEST_STEP - 1) * jnp.exp(-_limited(length)))
    return mixed / total + stretch * (plan + step)


def _read(sizes: Sizes, totals: Array) -> tuple[Array, Array]:
    """Numbers [S, ...] of order one from `totals`, and the landmarks' designs [A, V, ...]."""
    attention, weighted, plain = jnp.split(totals, [_LANDMARKS, _LANDMARKS * (1 + sizes.inputs)])
    attention += _UNSEEN
    means = weighted.reshape(_LANDMARKS, -1, *totals.shape[1:]) / attention[:, None]
    # A sum of R codes is between √R and R in size.
    size = (sizes.periods * sizes.cohort * sizes.questions) ** 0.75
    parts = [jnp.log1p(attention) / _SHARPNESS**2, jax.lax.collapse(means, 0, 2), plain / size]
    return jnp.concatenate(parts), means[:, : sizes.numbers]


def _joined(parts: Sequence[Array], shape: tuple[int, int]) -> Array:
    return jnp.concatenate([jnp.broadcast_to(one, (*one.shape[:-2], *shape)) for one in parts])


def _affine(kernel: Array, inputs: Array) -> Array:
    flat = inputs.reshape(len(inputs), -1)
    return (kernel @ jnp.concatenate([jnp.ones_like(flat[:1]), flat])).reshape(
        -1, *inputs.shape[1:]
    )


def _limited(logits: Array) -> Array:
    return _LONGEST_LOGIT * jnp.tanh(logits / _LONGEST_LOGIT)
