"""The design loop run against one real person's recorded answers, under a frozen population."""

import functools

import jax
import jax.numpy as jnp

from iidlp.base import compiling, trees
from iidlp.base.types import Array, Hidden, Key
from iidlp.design import loop
from iidlp.design.base import Policy
from iidlp.design.loop import State
from iidlp.design.method import Method
from iidlp.inference.base import Fit
from iidlp.inference.people import draw_people
from iidlp.inference.posteriors import ParameterDraws, Posterior
from iidlp.models.history import History
from iidlp.models.likelihood import predictive_nll
from iidlp.population.model import Model
from iidlp.simulation.world import unrecorded


@functools.partial(compiling.jit, static_argnames=("questions", "draws"))
def replay_person(
    key: Key,
    model: Model,
    posterior: Posterior,
    method: Method | Policy,
    pool: History,
    held_out: History,
    questions: int,
    draws: int = 512,
) -> tuple[Array, Array]:
    """The mean negative log-likelihood of `held_out` answers after 0 to `questions` from `pool`.

    Each question is picked by `method`'s policy among those of the person's pool not yet asked. A
    learner is not run. Someone whose pool runs out keeps their last value. Also returns a `Status`.
    """
    context, person = pool.context[:1], pool.person[:1]

    def believe(key: Key, history: History) -> Hidden:
        own = draw_people(key, model, posterior, context, person, history, draws)
        return trees.take(own, (slice(None), 0))

    def step(state: State, number: Array) -> tuple[State, Array]:
        draw_key, pick_key = jax.random.split(jax.random.fold_in(key, number))
        own, asked = believe(draw_key, state.history), state.history.mask
        nll = predictive_nll(model.behaviour, own, held_out.design, held_out.answer)
        known, chosen, _ = loop.propose(
            pick_key,
            state.replace(fit=Fit(ParameterDraws(own))),
            context,
            pool.design,
            people=person,
            allowed=(pool.mask & ~asked)[:, None],
        )
        history = pool.replace(mask=asked.at[chosen.candidate].max(chosen.wanted))
        status = known.status | unrecorded(chosen)
        return known.replace(history=history, fit=state.fit, status=status), nll.mean(
            where=held_out.mask
        )

    unasked = pool.replace(mask=jnp.zeros_like(pool.mask))
    start = loop.init(key, model, Method.of(method).without_learner(), unasked, fit=Fit(posterior))
    end, nll = jax.lax.scan(step, start.replace(asked=jnp.int32(0)), jnp.arange(questions + 1))
    return nll, end.status
