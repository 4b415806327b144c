"""The design loop run against one real person's recorded answers, under a frozen population."""

import functools

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.types import Array, Hidden, Key, Tree
from iidlp.design import loop
from iidlp.design.method import Method
from iidlp.inference.fitting import Fit
from iidlp.inference.people import draw_people
from iidlp.inference.posteriors import Posterior, Samples
from iidlp.models.history import History
from iidlp.models.likelihood import predictive_nll
from iidlp.models.model import Model


class _Known(struct.PyTreeNode):
    """A draw of the one person's hidden parameters, so that scoring need not sample them again."""

    hidden: Hidden

    def __call__(self, contexts: Array, deviation: Hidden | None = None) -> Hidden:
        return {name: jnp.full(len(contexts), value) for name, value in self.hidden.items()}


@functools.partial(compiling.jit, static_argnames=("questions", "draws"))
def replay_person(
    key: Key,
    model: Model,
    posterior: Posterior,
    method: Method,
    pool: History,
    held_out: History,
    questions: int,
    draws: int = 512,
) -> tuple[Array, Array]:
    """The mean NLL of a person's `held_out` answers after 0 to `questions` from their `pool`.

    Each question is picked by `method` among those of the pool not yet asked. Someone whose pool
    runs out keeps their last NLL. Also returns a `Status`.
    """
    context, person = pool.context[:1], pool.person[:1]

    def assess(key: Key, asked: Array) -> tuple[Hidden, Array]:
        own = draw_people(key, model, posterior, context, person, pool.replace(mask=asked), draws)
        own = trees.take(own, (slice(None), 0))
        nll = predictive_nll(model.behaviour, own, held_out.design, held_out.answer)
        return own, nll.mean(where=held_out.mask)

    def step(asked: Array, number: Array) -> tuple[Array, Tree]:
        draw_key, pick_key = jax.random.split(jax.random.fold_in(key, number))
        own, nll = assess(draw_key, asked)
        state = loop.init(
            key, model, method, pool.replace(mask=asked), fit=Fit(Samples(_Known(own)))
        )
        allowed = (pool.mask & ~asked)[:, None]
        state, chosen, _ = loop.propose(
            pick_key, state, context, pool.design, people=person, allowed=allowed, refit=False
        )
        return asked.at[chosen.candidate].max(chosen.wanted), (nll, state.status)

    _, steps = jax.lax.scan(step, jnp.zeros_like(pool.mask), jnp.arange(questions + 1))
    return steps[0], jnp.bitwise_or.reduce(steps[1])
