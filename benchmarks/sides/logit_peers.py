"""One maximum-likelihood fit of a mixed logit, by this library or a peer, in a fresh process.

python logit_peers.py iidlp|xlogit|xlogit-lbfgs|jaxlogit PROBLEM.npz DRAWS

It prints a line of JSON. Importing and reading the data are not timed, and standard errors are.
"""

import functools
import json
import sys
import time
from collections.abc import Callable, Mapping

import numpy as np

Problem = Mapping[str, np.ndarray]
Result = tuple[np.ndarray, np.ndarray, float]  # means [P], sds [E] and the log-likelihood


def _long_table(problem: Problem) -> tuple[tuple[object, ...], dict[str, object]]:
    people, questions, options, size = problem["options"].shape
    names, rows = [f"x{k}" for k in range(size)], people * questions
    kind = "ln" if problem["lognormal"] else "n"
    return (
        problem["options"].reshape(-1, size),
        np.eye(options, dtype=int)[problem["chosen"]].ravel(),
        names,
        np.tile(np.arange(options), rows),
        np.arange(rows).repeat(options),
        {names[k]: kind for k in problem["random"]},
    ), {
        "panels": np.arange(people).repeat(questions * options),
        "avail": problem["available"].ravel().astype(int),
    }


def xlogit(problem: Problem, draws: int, method: str = "BFGS") -> Callable[[], Result]:
    """It starts from a plain logit. Its default optimiser is BFGS."""
    from xlogit import MixedLogit

    def fit() -> Result:
        (arguments, more), model = _long_table(problem), MixedLogit()
        more |= {"n_draws": draws, "batch_size": min(draws, 1000), "optim_method": method}
        model.fit(*arguments, **more, verbose=0)
        means, sds = np.split(model.coeff_, [problem["options"].shape[-1]])
        return means, abs(sds), model.loglikelihood

    return fit


def jaxlogit(problem: Problem, draws: int) -> Callable[[], Result]:
    """With its default optimiser, in double precision."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from jaxlogit.mixed_logit import ConfigData, MixedLogit

    def fit() -> Result:
        (arguments, more), model = _long_table(problem), MixedLogit()
        model.fit(*arguments, ConfigData(**more, n_draws=draws), verbose=0)
        found = dict(zip(model.coeff_names, np.asarray(model.coeff_), strict=True))
        means = np.array([found[f"x{k}"] for k in range(problem["options"].shape[-1])])
        sds = np.logaddexp(0, [found[f"sd.x{k}"] for k in problem["random"]])
        return means, sds, model.loglikelihood

    return fit


def iidlp(problem: Problem, draws: int) -> Callable[[], Result]:
    """`Newton` at its defaults. It chooses its own points, and `draws` is its seed."""
    import jax

    import iidlp as library

    (people, questions), newton = problem["chosen"].shape, library.Newton(prior_weight=0.0)
    names = [f"x{k}" for k in range(problem["options"].shape[-1])]
    random = [names[k] for k in problem["random"]]
    options, available, chosen = (
        problem[name].reshape(-1, *problem[name].shape[2:])
        for name in ("options", "available", "chosen")
    )
    constraint = library.positive if problem["lognormal"] else library.real
    logit = library.multinomial_logit(**dict.fromkeys(names, constraint))
    prior = library.Hierarchical(effects=library.RandomEffects(correlation_scale=0.0))
    model = library.Model(logit, individual=random, prior=prior)

    @jax.jit
    def read(estimate: library.Posterior) -> jax.Array:
        draw = estimate.population_draw(model, jax.random.key(0), 0)
        hidden = draw(np.zeros((2, 0)), np.tile([0.0, 1.0], (len(random), 1)))
        return jax.numpy.stack([hidden[name] for name in names], 1)

    def fit() -> Result:
        designs = options if available.all() else library.Menu(options, available)
        who = np.arange(people).repeat(questions)
        history = library.make_history(None, designs, chosen, people=who)
        found = library.fit(jax.random.key(draws), model, newton, history)[0].likelihood
        values = np.asarray(read(found.estimate), float)
        means, moved = np.log(values) if problem["lognormal"] else values
        return means, abs(moved - means)[problem["random"]], found.log_likelihood

    return fit


if __name__ == "__main__":
    sides = {"iidlp": iidlp, "xlogit": xlogit, "jaxlogit": jaxlogit}
    sides["xlogit-lbfgs"] = functools.partial(xlogit, method="L-BFGS-B")
    run = sides[sys.argv[1]](dict(np.load(sys.argv[2])), int(sys.argv[3]))
    began, used = time.perf_counter(), time.process_time()
    mean, sd, value = run()
    times = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - used}
    print(json.dumps(times | {"mean": mean.tolist(), "sd": sd.tolist(), "value": float(value)}))
