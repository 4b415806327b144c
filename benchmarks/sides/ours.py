"""iidlp's kernels. Drawing the weights and running the network are part of each."""

from collections.abc import Callable

import jax
import numpy as np

import iidlp
from benchmarks import problem
from benchmarks.problem import Call
from iidlp.base.types import Tree

MODEL = iidlp.Model(iidlp.mean_variance.unconstrained())


def compiled(function: Callable[..., Tree], *inputs: Tree) -> Call:
    """`function(key, *inputs)`, compiled now and waited for in each call."""
    inputs = jax.device_put(inputs)
    program = (
        jax.jit(lambda seed, *rest: function(jax.random.key(seed), *rest))
        .lower(0, *inputs)
        .compile()
    )
    return lambda seed: jax.device_get(program(seed, *inputs))


def weights() -> Tree:
    """The problem's mean, for `MLP`."""
    named = {name: value.T for name, value in problem.mean().items()}
    for part in ("kernel", "bias"):
        heads = named.pop(f"head_{part}")
        named |= {f"{n}_{part}": heads[k : k + 1] for k, n in enumerate(MODEL.behaviour.parameters)}
    return {"params": named}


def inputs(designs: int, people: int) -> tuple[iidlp.Belief, Tree]:
    """A belief about the cohort, and the candidates."""
    q = iidlp.MeanField(weights(), jax.tree.map(lambda leaf: abs(leaf) / 2, weights()))
    options = np.pad(problem.portfolios(designs)[:, None], [(0, 0), (0, 1), (0, 0)])
    return iidlp.Belief(MODEL, q, problem.contexts(people)).for_scoring(), options


def summed(designs: int, people: int = problem.PEOPLE, draws: int = problem.DRAWS) -> Call:
    """The summed EIG."""

    def score(key: jax.Array, belief: iidlp.Belief, options: jax.Array) -> Tree:
        return iidlp.summed_eig(MODEL.behaviour, belief(key, draws), options)[:2]

    return compiled(score, *inputs(designs, people))


def shared(
    designs: int, people: int = problem.PEOPLE, draws: int = problem.DRAWS, bound: str = "upper"
) -> Call:
    """The joint EIG with shared inner draws."""

    def score(key: jax.Array, belief: iidlp.Belief, options: jax.Array) -> Tree:
        *keys, key = jax.random.split(key, 3)
        outer, inner = (belief(one, draws) for one in keys)
        bounds = iidlp.shared_nested_eig(key, MODEL.behaviour, outer, inner, options)
        return {"lower": bounds.lower, "upper": bounds.upper}[bound][:2]

    return compiled(score, *inputs(designs, people))


def fresh(designs: int, people: int = problem.PEOPLE, draws: int = problem.DRAWS) -> Call:
    """The joint EIG by Eq. (5)."""

    def score(key: jax.Array, belief: iidlp.Belief, options: jax.Array) -> Tree:
        return iidlp.nested_eig(key, MODEL.behaviour, belief, options, outer=draws, inner=draws)[:2]

    return compiled(score, *inputs(designs, people))


def enumerated(designs: int, people: int, draws: int) -> Call:
    """The joint EIG of a small cohort, with every joint answer listed."""

    def score(key: jax.Array, belief: iidlp.Belief, options: jax.Array) -> Tree:
        hidden = belief(key, draws)
        return jax.lax.map(
            lambda d: iidlp.joint_gain(key, MODEL.behaviour, hidden, d).mean(), options
        )

    return compiled(score, *inputs(designs, people))


def variational() -> Call:
    """A fit of a fixed number of steps. It gives the best epoch's loss per answer."""
    people, offers, invested = problem.history()
    history = iidlp.make_history(people, iidlp.with_outside_option(offers[:, None]), 1 - invested)
    learner = iidlp.Variational(
        problem.LEARNING_RATE,
        problem.BATCH,
        max_epochs=problem.EPOCHS,
        patience=problem.EPOCHS,
        prior=iidlp.FixedPrior(iidlp.MeanField.around(weights(), problem.PRIOR_SCALE)),
        draws=problem.PARTICLES,
        start_scale=problem.START_SCALE,
    )
    return compiled(lambda key, *rest: iidlp.fit(key, MODEL, *rest)[1].loss, learner, history)
