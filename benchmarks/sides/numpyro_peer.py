"""NumPyro's SVI on the same model, with vectorised particles, an exact KL and one compiled loop."""

import jax
import numpyro
from numpyro import distributions, infer
from numpyro.infer import autoguide

from benchmarks import problem
from benchmarks.problem import ANSWERS, BATCH, EPOCHS, Call
from benchmarks.sides.ours import compiled


def _model(people: jax.Array, offers: jax.Array, invested: jax.Array) -> None:
    prior = distributions.Normal(problem.flat_mean(), problem.PRIOR_SCALE).to_event(1)
    weights, units = problem.unflatten(numpyro.sample("weights", prior)), people
    for layer in ("hidden1", "hidden2", "head"):
        units = units @ weights[f"{layer}_kernel"] + weights[f"{layer}_bias"]
        units = units if layer == "head" else jax.nn.relu(units)
    odds = units[:, 0] * (offers[:, 0] - units[:, 1] * offers[:, 1])
    with numpyro.handlers.scale(scale=ANSWERS / BATCH), numpyro.plate("rows", BATCH):
        numpyro.sample("invested", distributions.Bernoulli(logits=odds), obs=invested)


def variational() -> Call:
    """A fit of a fixed number of steps. It gives the best epoch's loss per answer."""
    start = infer.init_to_value(values={"weights": problem.flat_mean()})
    guide = autoguide.AutoNormal(_model, init_loc_fn=start, init_scale=problem.START_SCALE)
    loss = infer.TraceMeanField_ELBO(problem.PARTICLES)
    svi, history = (
        infer.SVI(_model, guide, numpyro.optim.Adam(problem.LEARNING_RATE), loss),
        problem.history(),
    )
    state = svi.init(jax.random.key(0), *(column[:BATCH] for column in history))

    def fit(key: jax.Array, history: tuple[jax.Array, ...]) -> jax.Array:
        key, *keys = jax.random.split(key, EPOCHS + 1)
        orders = jax.vmap(lambda one: jax.random.permutation(one, ANSWERS))(jax.numpy.stack(keys))
        _, losses = jax.lax.scan(
            lambda state, rows: svi.update(state, *(column[rows] for column in history)),
            state._replace(rng_key=key),
            orders.reshape(-1, BATCH),
        )
        return losses.reshape(EPOCHS, -1).mean(1).min() / ANSWERS

    return compiled(fit, history)
