"""The bounds that do not saturate, at their defaults: on the static tests and on setting A."""

import time
from collections.abc import Callable, Iterator

import distrax
import jax
import numpy as np

import iidlp
from benchmarks import static_tasks as tasks

_PERIODS = 3


@iidlp.behaviour(first=iidlp.real, second=iidlp.real)
def _ab_test(in_first: jax.Array, *, first: jax.Array, second: jax.Array) -> distrax.Distribution:
    return distrax.Independent(distrax.Normal(second + in_first * (first - second), 1.0), 1)


@iidlp.behaviour(level=iidlp.real)
def _preference(offer: jax.Array, *, level: jax.Array) -> distrax.Distribution:
    return distrax.ClippedNormal(offer - level, tasks.noise(offer), -tasks.LIMIT, tasks.LIMIT)


def estimator(task: str, name: str, budget: str) -> Callable[[int], np.ndarray]:
    """From a seed to the EIG of every design. Of two bounds it gives the lower."""
    if task == "ab_test":
        first, second = (distrax.Normal(0.0, sd) for sd in tasks.GROUP_SDS)
        model = iidlp.Model(_ab_test, prior={"first": first, "second": second})
    else:
        model = iidlp.Model(_preference, prior={"level": distrax.Normal(tasks.MEAN, tasks.SD)})
    designs = tasks.IN_GROUP_A if task == "ab_test" else tasks.OFFERS
    function = {
        "posterior_eig": iidlp.posterior_eig,
        "marginal_eig": iidlp.marginal_eig,
        "eig_bounds": lambda *given: iidlp.eig_bounds(*given).lower,
    }[name]
    given = model, iidlp.prior_of(model), None, designs
    return lambda seed: np.asarray(function(jax.random.key(seed), *given).value)


def cohort(designs: int) -> Iterator[dict[str, object]]:
    """A row for each posterior and design, for the 50 people of a period of setting A."""
    world_key, answer_key, fit_key, start_key, key = jax.random.split(jax.random.key(1), 5)
    world = iidlp.simulate_setting(world_key, "A", periods=_PERIODS + 1, test_size=1)
    model, published = iidlp.Model(), iidlp.Model(iidlp.mean_variance.unconstrained())
    contexts, hidden = jax.tree.map(
        lambda leaf: np.concatenate(leaf[:_PERIODS]), (world.contexts, world.respondents.hidden)
    )
    shown = np.repeat(world.candidates[:_PERIODS, 0], world.contexts.shape[1], 0)
    answers = jax.vmap(lambda key, *row: model.behaviour(*row).sample(seed=key))(
        jax.random.split(answer_key, len(shown)), hidden, shown
    )
    fit, _ = iidlp.fit(
        fit_key, model, iidlp.Variational(), iidlp.make_history(contexts, shown, answers)
    )
    start = model.init(start_key, contexts)
    posteriors = {
        f"Variational after {_PERIODS} periods": (model, fit.posterior),
        "MeanField, scale 0.3": (model, iidlp.MeanField.around(start, 0.3)),
        "MeanField, scale 0.5": (model, iidlp.MeanField.around(start, 0.5)),
        "MeanField, scale 1": (model, iidlp.MeanField.around(start, 1.0)),
        "MeanField, scale 0.3, no constraint": (published, iidlp.MeanField.around(start, 0.3)),
    }
    people, offers = world.contexts[_PERIODS], world.candidates[_PERIODS, :designs]
    for name, (model, posterior) in posteriors.items():
        *draw_keys, nested_key, bounds_key = jax.random.split(key, 4)
        draws = (iidlp.draw_hidden(one, model, posterior, people, 1500) for one in draw_keys)
        nested = iidlp.shared_nested_eig(nested_key, model.behaviour, *draws, offers)
        began = time.process_time()
        lower, upper = jax.device_get(
            iidlp.eig_bounds(bounds_key, model, posterior, people, offers)
        )
        seconds = (time.process_time() - began) / designs
        for design in range(designs):
            yield {
                "posterior": name,
                "design": design,
                "nested lower": float(nested.lower.value[design]),
                "nested upper": float(nested.upper.value[design]),
                "lower": f"{lower.value[design]:.2f} ± {lower.standard_error[design]:.2f}",
                "upper": f"{upper.value[design]:.2f} ± {upper.standard_error[design]:.2f}",
                "gap": float(upper.value[design] - lower.value[design]),
                "seconds": seconds,
            }
