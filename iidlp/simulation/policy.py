"""Bounds on the information that a whole policy gathers: sPCE and sNMC (Foster et al., 2021)."""

import functools

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.status import raise_for_status
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.method import Method
from iidlp.inference.posteriors import Point, Posterior, Samples
from iidlp.information import nested
from iidlp.information.estimate import Bounds
from iidlp.models.history import History
from iidlp.models.likelihood import log_mean
from iidlp.models.model import Model, row_log_probability
from iidlp.simulation.experiment import run_experiment
from iidlp.simulation.world import Simulated, TruthPrior, World


def score_policy(
    key: Key,
    model: Model,
    method: Method,
    prior: TruthPrior | Posterior,
    contexts: Array,
    candidates: Design,
    *,
    rollouts: int = 100,
    contrastive: int = 1000,
    questions: int = 1,
) -> Bounds:
    """The total EIG of running `method` for 1 to T periods, between sPCE and sNMC.

    Each rollout draws a truth from `prior`, runs the method against it, and compares the history's
    likelihood under that truth with its likelihood under L others. sPCE cannot exceed log(L + 1),
    which a few hundred answers reach: look at `saturated`.

    Args:
        key: Seeds everything.
        model: The model that the method fits. People answer by its behaviour.
        method: The policy.
        prior: A distribution over the model's weights, or `prior(key, contexts)`, which draws one
            truth and returns those people's hidden parameters.
        contexts: Who arrives [T, N, F].
        candidates: What can be asked [T, D, ...].
        rollouts: How many experiments to average.
        contrastive: L.
        questions: Q, the questions per person.

    Returns:
        `lower` is sPCE and `upper` is sNMC, each [T].
    """
    if isinstance(prior, Point | Samples):
        raise ValueError(f"the bounds need fresh draws, which {type(prior).__name__} lacks")
    if min(rollouts, contrastive) < 1:
        raise ValueError(f"rollouts and contrastive must be positive: {rollouts}, {contrastive}")
    truths = trees.as_pytree(prior) if callable(prior) else jax.tree_util.Partial(_of, model, prior)
    inputs = trees.as_float(contexts), trees.as_arrays(candidates)
    if inputs[0].ndim != 3:
        raise ValueError(f"contexts must be [periods, people, features], not {inputs[0].shape}")
    bounds, status = _score(key, model, method, truths, inputs, rollouts, contrastive, questions)
    raise_for_status(status)
    return bounds


@functools.partial(compiling.jit, static_argnames="contrastive")
def history_bounds(key: Key, world: World, history: History, contrastive: int) -> Bounds:
    """One experiment's terms of sPCE and sNMC [T], against other truths from the world's prior."""
    own, marginal = _contrast(key, world, history, contrastive)
    return nested.contrastive_bounds(own[:, None], marginal[:, None], contrastive)


def _of(model: Model, prior: Posterior, key: Key, contexts: Array) -> Hidden:
    return model.hidden(prior.draw(key, jnp.int32(0)), contexts)


@functools.partial(compiling.jit, static_argnames=("rollouts", "contrastive", "questions"))
def _score(
    key: Key,
    model: Model,
    method: Method,
    prior: TruthPrior,
    inputs: tuple[Array, Design],
    rollouts: int,
    contrastive: int,
    questions: int,
) -> tuple[Bounds, Array]:
    contexts, candidates = inputs

    def rollout(key: Key) -> tuple[Array, Array, Array]:
        truth_key, answer_key, method_key, rival_key = jax.random.split(key, 4)
        hidden = prior(truth_key, contexts.reshape(-1, contexts.shape[-1]))
        hidden = jax.tree.map(lambda leaf: leaf.reshape(contexts.shape[:2]), hidden)
        world = World(
            contexts, candidates, Simulated(model.behaviour, hidden, answer_key), prior=prior
        )
        run = run_experiment(method_key, model, method, world, questions=questions)
        return *_contrast(rival_key, world, run.history, contrastive), run.status

    own, marginal, status = blocks.map_loops(rollout, trees.numbered_keys(key, rollouts))
    return nested.contrastive_bounds(own.T, marginal.T, contrastive), status


def _contrast(key: Key, world: World, history: History, count: int) -> tuple[Array, Array]:
    """The log-likelihood [T] of the history so far under the truth, and its log-marginal [T]."""
    people, prior = world.respondents, world.prior
    if prior is None or not isinstance(people, Simulated):
        raise ValueError("sPCE and sNMC need a simulated world with a prior over its truth")
    contexts = world.contexts.reshape(-1, world.contexts.shape[-1])

    def so_far(hidden: Hidden) -> Array:
        rows = jax.tree.map(lambda leaf: leaf.ravel().repeat(history.capacity // leaf.size), hidden)
        logs = row_log_probability(people.behaviour, rows, history.design, history.answer)
        return jnp.where(history.mask, logs, 0).reshape(world.periods, -1).sum(1).cumsum()

    keys, item_bytes = trees.numbered_keys(key, count), 16 * trees.nbytes(contexts) + 2**16
    rivals = blocks.map_blocks(lambda key: so_far(prior(key, contexts)), keys, item_bytes, None)
    return so_far(people.hidden), jax.vmap(log_mean, 1)(rivals)
