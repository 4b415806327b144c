"""Chains that go on until their draws are fit to report. The host drives them, side by side."""

import jax
import numpy as np
from jax.typing import ArrayLike

from iidlp.base import blocks, compiling, trees
from iidlp.base.hardware import on_cpu
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Tree
from iidlp.inference.mcmc import chains as markov
from iidlp.inference.mcmc import tuning
from iidlp.inference.mcmc.chains import Chain, Stretch, Trace
from iidlp.inference.mcmc.densities import Density, PanelDensity
from iidlp.inference.mcmc.guides import Guide
from iidlp.inference.mcmc.integrated import IntegratedDensity

_DRAWS = 100  # from each chain in one call, which is as long as an interrupt waits
_PANEL_THINNING = 4  # or one less if most sweeps are non-centred, which cost and achieve more
_MOST_DENSE = 128  # latents. More get a diagonal mass matrix.
_ACCEPTANCE = 0.85  # Chains wander into narrower places than they were tuned in.
_STALLED, _SHRINKAGE = 0.5, 0.75  # Below this acceptance in one call, step sizes shrink so.
_DENSE_STEP = 0.5
_CENTRED_LENGTH = 2.9  # near half a turn, which overrelaxes (Adler, 1981)
_GOOD_AUTOCORRELATION, _MOST_LENGTHENING = 5.0, 6.0
# Times, against that of a gradient that needs the likelihood:
_SWEEP_COST, _CHEAP_GRADIENT = 2.0, 0.25


class Run:
    """Some chains, and the draws that they have made since they were last tuned."""

    def __init__(
        self, stream: Stream, density: Density, chains: Chain, leapfrog_steps: int
    ) -> None:
        self._stream, self._density, self._calls = stream, density, 0
        self.chains: Tree = jax.device_get(chains)  # a `Chain` of NumPy arrays
        self.sweeps, self._traces = 0, list[Trace]()
        count, forms, size = self.chains.curvature.shape
        effects, people = self.chains.scores.shape[1:]
        self._mixing: Tree = (
            np.tile(np.eye(size), (count, forms, 1, 1)) if size <= _MOST_DENSE else None
        )
        self._leapfrog_steps, self._tunings = leapfrog_steps, 0
        self._centred_cost = _CHEAP_GRADIENT if effects == density.behaviour.declared.size else 1.0
        self._stretch = Stretch(
            1.0,
            warmup=0,
            thinning=1,
            tuned=0,
            leapfrog_steps=-(-leapfrog_steps // (1 + self.dense) // (1 + bool(effects))),
            non_centred=1.0,
            acceptance=_ACCEPTANCE,
            length=jax.device_put(np.full(forms, np.inf)),
        )
        self.guided = bool(effects) and not isinstance(density, IntegratedDensity)
        if self.guided:  # Sweeps are then many and short.
            shapes = (effects, people), (effects, effects, people)
            self._stretch = self._stretch._replace(
                thinning=_PANEL_THINNING,
                non_centred=0.25,
                guide=Guide(
                    *jax.device_put(
                        [0 * np.broadcast_to(self.chains.scores[0], one) for one in shapes]
                    )
                ),
            )

    def warm_up(self, power: float, sweeps: int) -> None:
        """Restarts trapped chains, and tunes all at a power of the likelihood."""
        self.chains = jax.device_get(_restart_stuck(self.chains))
        self._advance(self._stretch._replace(power=power, warmup=sweeps, thinning=0, tuned=sweeps))
        self._traces = []

    def sample(self, draws: int, thinning: int | None = None) -> None:
        """Adds at least so many draws to each chain."""
        for _ in range(-(-draws // _DRAWS)):
            self._traces.append(
                self._advance(self._stretch._replace(thinning=thinning or self.thinning))
            )
            # A chain that has wandered into a narrow place would otherwise stay there.
            stalled = self._traces[-1].acceptance.mean(1, keepdims=True) < _STALLED
            steps = self.chains.step_size
            self.chains = self.chains._replace(
                step_size=np.where(stalled, _SHRINKAGE * steps, steps)
            )
            # People's outputs are large, and only the latest are needed.
            self._traces[-2:-1] = [
                t._replace(outputs=t.outputs[:, :0].copy()) for t in self._traces[-2:-1]
            ]

    def tune(self, sweeps: int) -> None:
        """Fits the mass matrices and the people's proposals to the draws, and discards those."""
        trace, stretch = self.trace, self._stretch
        variance = np.var(trace.latents, 1).mean(0) + 1e-12
        if self.guided:
            latents, outputs = (np.concatenate(part[:, -_DRAWS:]) for part in trace[:2])
            guide = tuning.guide(outputs, np.asarray(_slopes(self._density, latents, outputs)))
            stretch = stretch._replace(guide=guide)
        if self.guided and self._tunings:
            steps = np.minimum(
                stretch.length / self.chains.step_size.mean(0), stretch.leapfrog_steps
            )
            costs = _SWEEP_COST + (steps + 1) * [1, self._centred_cost]
            share = tuning.non_centred_share(np.square(trace.jumps).mean((0, 1)), variance, costs)
            stretch = stretch._replace(non_centred=share, thinning=_PANEL_THINNING - (share > 0.5))
        if self.dense:
            self._mixing = tuning.inverse_root(tuning.curvature(np.swapaxes(trace.gradients, 1, 2)))
            first = tuning.length(variance, np.sum(self._mixing[:, 0] ** 2, -1).mean(0))
            stretch = stretch._replace(
                leapfrog_steps=2 * self._leapfrog_steps,
                length=jax.device_put(np.array([first, _CENTRED_LENGTH][: len(self._mixing[0])])),
                curvature_memory=1.0,
            )
            self.chains = self.chains._replace(
                curvature=np.ones_like(self.chains.curvature),
                step_size=np.full_like(self.chains.step_size, _DENSE_STEP),
            )
        self._stretch, self._tunings = stretch, self._tunings + 1
        self.warm_up(1.0, sweeps)

    def lengthen(self, effective_size: float) -> None:
        """Lengthens trajectories under a diagonal mass matrix, if draws are worth too little.

        Short ones make a random walk, so their autocorrelation falls with their length squared.
        """
        if not self.dense:
            autocorrelation = len(self.chains.latents) * self.draws / max(effective_size, 1)
            factor = np.clip(np.sqrt(autocorrelation / _GOOD_AUTOCORRELATION), 1, _MOST_LENGTHENING)
            self._stretch = self._stretch._replace(
                leapfrog_steps=round(float(self._stretch.leapfrog_steps) * float(factor))
            )

    def rehearse(self) -> None:
        """Compiles what `tune` will need."""
        if self.guided:
            _slopes(self._density, *(part.repeat(_DRAWS, 0) for part in self.chains[:2]))

    @property
    def dense(self) -> bool:
        """Whether the mass matrices are."""
        return self._mixing is not None

    @property
    def thinning(self) -> int:
        """Sweeps per draw."""
        return int(self._stretch.thinning)

    @property
    def draws(self) -> int:
        """In each chain."""
        return _DRAWS * len(self._traces)

    @property
    def trace(self) -> Trace:
        """[chains, draws, ...]."""
        return jax.tree.map(lambda *parts: np.concatenate(parts, 1), *self._traces)

    def _advance(self, stretch: Stretch) -> Trace:
        self._calls += 1
        self.sweeps += int(stretch.warmup + _DRAWS * stretch.thinning)
        count = len(self.chains.latents)

        def advance(part: slice) -> Tree:
            own = trees.take(
                (np.arange(count) + count * self._calls, self.chains, self._mixing), part
            )
            return jax.device_get(_advance(self._stream, self._density, stretch, *own))

        # A CPU gives each chain a core, and an accelerator runs them as one batch.
        parts = [slice(n, n + 1) for n in range(count)] if on_cpu() else [slice(count)]
        with compiling.threads(len(parts)) as pool:
            results = [advance(parts.pop(0))] if self._calls == 1 else []  # That one compiles.
            results += pool.map(advance, parts)
        self.chains, trace = jax.tree.map(lambda *parts: np.concatenate(parts), *results)
        return trace


_restart_stuck = compiling.light(markov.restart_stuck)


@compiling.jit
def _advance(
    stream: Stream,
    density: Density,
    stretch: Stretch,
    numbers: Array,
    chains: Chain,
    mixing: Array | None,
) -> tuple[Chain, Trace]:
    def one(own: tuple[Array, Chain, Array | None]) -> tuple[Chain, Trace]:
        number, chain, mixing = own
        return markov.advance(
            stream.at(number), density, chain, stretch._replace(mixing=mixing), _DRAWS
        )

    return blocks.map_loops(one, (numbers, chains, mixing))


@compiling.jit
def _slopes(density: Density, latents: ArrayLike, outputs: ArrayLike) -> Array:
    assert isinstance(density, PanelDensity)
    return blocks.map_loops(lambda draw: density.slopes(*draw), (latents, outputs))
