"""The recommended learner: Markov chains that are short to choose designs, and long to report."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from iidlp.base import blocks, compiling, stragglers, trees
from iidlp.base.status import Status, raise_for_status
from iidlp.base.streams import Stream
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Scalar
from iidlp.inference import diagnostics
from iidlp.inference.base import Fit, FitInfo, Learner, Sampling
from iidlp.inference.mcmc import chains as markov
from iidlp.inference.mcmc import monitoring
from iidlp.inference.mcmc.chains import Chain, Stretch, Trace
from iidlp.inference.mcmc.densities import Density, PanelDensity, RowDensity
from iidlp.inference.mcmc.integrated import MOST_EFFECTS, IntegratedDensity
from iidlp.inference.mcmc.long_run import Run
from iidlp.inference.posteriors import Posterior
from iidlp.inference.target import Target
from iidlp.models.history import History, check_history
from iidlp.models.panel import Layout
from iidlp.population.model import Model
from iidlp.population.pilot import Pilot

_FEW_ANSWERS = 10  # So few leave the posterior near the prior.
_COLD_STAGES = 4  # A fit with this many stages of tempering is taken to start from nothing.
_MOST_SHORT_ATTEMPTS = 4
_MOST_LENGTHENING = 4  # of a further attempt's trajectories
_START_SHRINKAGE = 0.7  # Chains start this far from the prior's centre to one of its draws.

# A long run:
_LEAST_DRAWS = 2000  # stored from up to four chains together
_WINDOWS = 100, 200  # draws, from which the tuning is estimated in turn
_BUDGET = 4000  # draws in each chain, before thinning to those stored, for each attempt
_GROWTH = 1.3, 1.6  # The run grows by a factor between these from one check to the next.
_UNSETTLED = 1.1  # Above this R-hat, the draws so far count as more warm-up.


class ChainFit(Fit):
    """The state of `Bayes`."""

    chains: Chain
    seen: Array  # [], how many answers the chains stand in the posterior of


class _Progress(NamedTuple):
    stages: Array
    iterations: Array
    chains: Chain
    latents: Array  # [chains, draws, W]
    sampling: Sampling


class Bayes(Learner[ChainFit]):
    """Draws from the posterior by Markov chain Monte Carlo, with no tuning by the user.

    The population's latents move by Hamiltonian Monte Carlo (Neal, 2011), and each person's random
    effects by Metropolis moves. It gives stored draws, or with random effects an `Individuals`.

    Called from Python, `fit` and `refit` make a *long run*. It goes on until people's parameters
    and the random effects' sizes and correlations pass `convergence`, or its budget is spent, and
    stores 500 draws from each chain.

    `propose`, and any fit under `jit` or `vmap`, makes a *short fit*, to choose designs with.
    Its chains go on from where the last one left them. If the evidence has more than doubled since
    then, the likelihood is tempered in, one doubling at a time. Chains that fail loose diagnostics
    run again for twice as long, and then for four times as long as that.

    Attributes:
        chains: How many chains.
        draws: The draws kept from each in a short fit, and in a long run if it is over 500.
        leapfrog_steps: Gradients per iteration. A long run takes up to six times as many.
        warmup: Tuning iterations before each stretch of a short fit. A long run's is in proportion.
        max_r_hat: The limit on `Sampling.r_hat`. That of a long run is at most 1.01.
        max_attempts: The budget: the most stretches of a short fit, up to 4, and in a long run so
            many times 4,000 iterations of each chain, or 16,000 sweeps with random effects.
        pilot: An earlier fit to take as the prior, in place of the model's.
        layout: How answers are arranged by person. `iidlp.fit` sets it to suit the history.

    >>> patient = iidlp.Bayes(max_attempts=12)
    """

    chains: int = static(4)
    draws: int = static(32)
    leapfrog_steps: int = static(16)
    warmup: int = static(10)
    max_r_hat: Scalar = 1.3
    max_attempts: int = static(3)
    pilot: Pilot | None = None
    layout: Layout | None = static(None)

    def __post_init__(self) -> None:
        trees.require_counts(self, "chains", "draws", "leapfrog_steps", "warmup", "max_attempts")
        if self.draws < 4:
            raise ValueError(
                f"Bayes.draws must be at least 4 to diagnose a chain, not {self.draws}"
            )

    def sized_for(self, model: Model, history: History) -> "Bayes":
        """The same learner, with people arranged to suit this history."""
        return self.replace(layout=Layout.of(history) if model.individual else None)

    def init(self, key: Key, target: Target) -> ChainFit:
        """Draws from the prior."""
        target = target.under(self.pilot)
        latents = target.population.sample(key, self.chains * self.draws)
        return ChainFit(
            target.posterior(latents),
            self._start(Stream.of(jax.random.fold_in(key, 1)), target, latents),
            jnp.int32(0),
        )

    def update(self, key: Key, target: Target, fit: ChainFit) -> tuple[ChainFit, FitInfo]:
        """A short fit, which moves the chains on to the target."""
        target, stream = target.under(self.pilot), Stream.of(key)
        count, density = target.history.mask.sum(dtype=jnp.int32), self._density(target)
        chains = jax.vmap(lambda chain: chain.with_people(self._people(target)))(fit.chains)
        doublings = _doublings(stream, density, chains, count - fit.seen, fit.seen)
        stages = jnp.maximum(jnp.ceil(doublings - 1e-3), 1).astype(jnp.int32)
        sweeps = chains.step_size.shape[1]  # in an iteration
        attempts = min(self.max_attempts, _MOST_SHORT_ATTEMPTS)

        def stage(now: _Progress) -> _Progress:
            attempt = now.stages + 1 - stages  # below zero while tempering
            # Trajectories that are twice as long go four times as far as a random walk would.
            effort = 1 << jnp.maximum(2 * attempt - 1, 0)
            longer = jnp.minimum(effort, _MOST_LENGTHENING)
            thinning = jnp.where(stages < _COLD_STAGES, 1, 4) * effort // longer * (attempt >= 0)
            warmup = self.warmup * jnp.maximum(thinning, 1)
            stretch = Stretch(
                power=2 ** (doublings * jnp.minimum(attempt, 0) / stages).astype(float),
                warmup=sweeps * warmup,
                thinning=sweeps * thinning,
                tuned=sweeps * warmup,
                leapfrog_steps=-(-self.leapfrog_steps // sweeps) * longer,
                non_centred=1 / sweeps,
            )

            def run(own: tuple[Array, Chain]) -> tuple[Chain, Trace]:
                own_stream = stream.at(now.stages).at(own[0])
                return markov.advance(own_stream, density, own[1], stretch, self.draws)

            each = jnp.arange(self.chains), markov.restart_stuck(now.chains)
            chains, trace = blocks.map_loops(run, each)
            iterations = (now.iterations + longer * (warmup + self.draws * thinning)).astype(
                jnp.int32
            )
            sampling = monitoring.roughly(target, trace, self.max_r_hat)
            return _Progress(now.stages + 1, iterations, chains, trace.latents, sampling)

        done = stragglers.while_loop(
            lambda now: ~now.sampling.reliable & (now.stages < stages - 1 + attempts),
            stage,
            _Progress(
                stages=jnp.int32(0),
                iterations=jnp.int32(0),
                chains=chains,
                latents=jnp.zeros((self.chains, self.draws, target.population.size)),
                sampling=Sampling(jnp.array(False), *jnp.zeros(3)),
            ),
        )
        loss = done.chains.neg_log_likelihood.mean() / jnp.maximum(count, 1)
        info = FitInfo.of(loss, done.iterations)
        info = info.replace(sampling=done.sampling, status=info.status | density.status)
        posterior = target.posterior(jax.lax.collapse(done.latents, 0, 2))
        return ChainFit(posterior, done.chains, count), info

    def refinements(
        self, key: Key, model: Model, history: History, start: ChainFit | None = None
    ) -> Iterator[tuple[ChainFit, FitInfo]]:
        """Ever longer runs. They start from the prior, so that their agreement means something."""
        kept, count = (
            max(self.draws, -(-_LEAST_DRAWS // min(self.chains, 4))),
            int(np.sum(history.mask)),
        )
        with compiling.threads(1) as helper:  # It compiles on another core.
            checked = helper.submit(_check_history, model.behaviour, history)
            target, density, chains, stream, arranged = _prepare(key, self, model, history)
            raise_for_status(checked.result())
            raise_for_status(arranged)
            run, warmup = Run(stream, density, chains, self.leapfrog_steps), 3 * self.warmup
            helper.submit(run.rehearse)
            helper.submit(_rehearse, target, (self.chains, kept, target.population.size))
            for stage in reversed(range(math.ceil(math.log2(1 + count / _FEW_ANSWERS)))):
                run.warm_up(0.5**stage, warmup)
        run.warm_up(1.0, 4 * warmup)
        resumable = run.chains  # Short fits have a diagonal mass matrix, as these still do.
        budget = self.max_attempts * _BUDGET * run.thinning
        for draws in _WINDOWS if run.guided or run.dense else ():
            run.sample(draws, thinning=-(-run.thinning // 2))
            run.tune(warmup * run.thinning)
        wanted = kept
        for number in itertools.count():
            run.sample(wanted - run.draws)
            trace = run.trace
            chosen = np.linspace(0, run.draws - 1, kept).round().astype(int)
            posterior, values = _summarise(target, np.asarray(trace.latents)[:, chosen])
            sampling, shortfall = monitoring.strictly(values, trace, self.max_r_hat)
            loss = np.mean(trace.neg_log_likelihood) / max(count, 1)
            status = np.int32(Status.OK if np.isfinite(loss) else Status.NON_FINITE_FIT)
            state = resumable._replace(latents=run.chains.latents, scores=run.chains.scores)
            fit = ChainFit(posterior, *jax.device_put((state, np.int32(count))))
            yield fit, FitInfo(*jax.device_put((loss, np.int32(run.sweeps), status, sampling)))
            if (left := (budget - run.sweeps) // run.thinning) <= 0:
                return
            wanted = min(int(run.draws * np.clip(shortfall, *_GROWTH)), run.draws + left)
            if not number:
                run.lengthen(float(cast(Array, sampling.bulk_ess)))
            if sampling.r_hat > _UNSETTLED and left > 3 * run.draws:
                run.tune(warmup * run.thinning)

    def _layout(self, target: Target) -> Layout:
        return self.layout or Layout.for_any(target.history)

    def _people(self, target: Target) -> int:
        return self._layout(target).people if target.model.individual else 0

    def _density(self, target: Target) -> Density:
        layout, effects = self._layout(target), len(target.population.effects.outputs)
        if not effects:
            return RowDensity.of(target)
        kind = IntegratedDensity if layout.brief and effects <= MOST_EFFECTS else PanelDensity
        return kind.of(target, layout)

    def _start(self, stream: Stream, target: Target, latents: Array) -> Chain:
        """Untuned chains, near some of the prior's draws `latents`."""
        shape = self.chains, len(target.population.effects.outputs), self._people(target)
        return jax.vmap(Chain.at)(_START_SHRINKAGE * latents[: self.chains], stream.normal(*shape))


@compiling.jit
def _prepare(
    key: Key, learner: Bayes, model: Model, history: History
) -> tuple[Target, Density, Chain, Stream, Array]:
    target = Target.of(model, history).under(learner.pilot)
    (key, stream_key), population = jax.random.split(key), target.population
    stream = Stream.of(stream_key)
    chains = learner._start(stream.at(0), target, population.sample(key, learner.chains))
    density = learner._density(target)
    return target, density, chains, stream.at(1), density.status


@compiling.jit
def _summarise(target: Target, latents: NDArray[np.floating]) -> tuple[Posterior, Array]:
    """The posterior of `latents` [chains, draws, W], and the quantities that judge it."""
    draws = jnp.asarray(latents)
    return target.posterior(jax.lax.collapse(draws, 0, 2)), monitoring.quantities(target, draws)


def _rehearse(target: Target, shape: tuple[int, int, int]) -> None:
    """Compiles and imports what the first check will need."""
    _, values = _summarise(target, np.zeros(shape, target.history.context.dtype))
    diagnostics.convergence(np.asarray(values)[:, :4])


_check_history = compiling.light(check_history)


def _doublings(
    stream: Stream, density: Density, chains: Chain, new_answers: Array, seen: Array
) -> Array:
    """How many times the evidence has doubled since the chains last moved.

    New evidence is the count of new answers or, if it is more, how much worse the chains now fit
    the answers. An ordinary answer costs about a nat.
    """

    def neg_log_likelihood(chain: Chain) -> Array:
        log_density = density.given(
            stream, density.people(chain.latents, chain.scores), jnp.array(False), 1.0, None
        )
        return -log_density(chain.latents)[1].log_likelihood.sum()

    worsening = jax.lax.map(neg_log_likelihood, chains) - chains.neg_log_likelihood
    new_evidence = jnp.maximum(new_answers, jnp.nan_to_num(jnp.median(worsening)))
    return jnp.log2(1 + new_evidence.clip(0, 1e12) / jnp.maximum(seen, _FEW_ANSWERS))
