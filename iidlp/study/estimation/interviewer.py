"""What a fit makes of one person's answers, and what it would ask them next, in milliseconds."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import blocks, compiling
from iidlp.base.types import Array, Design, Hidden, Key, Tree
from iidlp.design import conjoint
from iidlp.inference import one_person
from iidlp.inference.one_person import Normal, OwnAnswers, OwnPosterior
from iidlp.information import enumerated
from iidlp.models.behaviour import Behaviour
from iidlp.population.scaling import Scaling
from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data.question_space import QuestionSpace
from iidlp.study.estimation.spec_fit import SpecFit

LEAST_ROWS = 16
"""Of the buffer of a person's answers, which doubles as they need it."""
_UTILITY_DRAWS = 256
_SCREENING_DRAWS, _SHORTLIST = 32, 64
_ATTEMPTS = 4  # searches, each from another start, before no new question is taken to exist
_KEPT_PRIORS = 4096


class Person(NamedTuple):
    """A respondent, with the R questions that they have been asked."""

    context: Floats  # [F]
    designs: Floats  # [R, V]
    answers: Floats  # [R], each an option's place, or NaN


class Interviewer:
    """For a fit whose answers are choices. Its programs serve every later fit of the same spec."""

    def __init__(self, fitted: SpecFit) -> None:
        self.fitted, self._format = fitted, fitted.table_format
        self._behaviour, nothing = fitted.model.behaviour, jnp.zeros(0)
        # How the covariates are scaled, and how many there are, may change from fit to fit.
        self._scaling = fitted.population.scaling.replace(
            centre=nothing, scale=nothing, farthest=nothing
        )
        self._prior = functools.lru_cache(_KEPT_PRIORS)(self._prior_at)

    @functools.cached_property
    def space(self) -> QuestionSpace:
        """The questions that the spec's levels make."""
        return QuestionSpace.of(self._format)

    def prior(self, context: Floats) -> Normal:
        """Over the outputs of a new respondent."""
        return self._prior(np.asarray(context, np.float32).tobytes())

    def posterior(self, key: Key, person: Person) -> OwnPosterior:
        """Given their own answers."""
        given = ~np.isnan(person.answers)
        count = int(given.sum())
        designs = self._format.blank(blocks.doubled(count, LEAST_ROWS))
        answers = np.full(len(designs), -1, np.int32)
        designs[:count], answers[:count] = person.designs[given], person.answers[given]
        own = OwnAnswers(self._format.shape(designs), answers)  # type: ignore[arg-type]
        prior = self.prior(person.context)
        return one_person.own_posterior(key, self._behaviour, self._scaling, prior, own)

    def parameters(self, outputs: Array) -> dict[str, Floats]:
        """The parameters [S, ...] that outputs [P, S] stand for."""
        return jax.device_get(_constrained(self._scaling, outputs))

    def utilities(self, key: Key, normal: Normal, count: int = _UTILITY_DRAWS) -> Array:
        """Draws [P, S] of a logit's utilities."""
        return conjoint.utility_draws(key, self._behaviour, self._scaling, normal, count)

    def best(self, key: Key, person: Person, designs: Floats, fresh: Flags) -> tuple[int, float]:
        """The place of the `fresh` one of `designs` [D, V] with the highest EIG, and that EIG.

        Many designs are first screened under a few of the draws.
        """
        places = np.resize(np.flatnonzero(fresh), blocks.doubled(len(designs), LEAST_ROWS))
        outputs = self.posterior(key, person).outputs
        if len(places) > 4 * _SHORTLIST:
            few = np.asarray(outputs)[:, :: outputs.shape[1] // _SCREENING_DRAWS]
            gains = self._gains(few, designs[places])[: fresh.sum()]
            places = np.resize(places[np.argsort(-gains)[:_SHORTLIST]], _SHORTLIST)
        gains = self._gains(outputs, designs[places])
        return int(places[gains.argmax()]), float(gains.max())

    def made_for(self, key: Key, person: Person, count: int) -> tuple[Floats, list[float]]:
        """Up to `count` new questions [R, V] from the levels, with their scores.

        Each allows for what those before it will reveal.
        """
        draws = self.utilities(key, self.posterior(key, person).normal)
        asked, scores = self.space.levels(person.designs), list[float]()
        for attempt in range(count + _ATTEMPTS - 1):
            own_key = jax.random.fold_in(key, attempt) if attempt else key
            made = conjoint.adaptive_question(own_key, self.space.profiles, draws, _padded(asked))
            if (found := jax.device_get(made.found)).allowed:
                asked, draws = np.concatenate([asked, found.levels[None]]), made.remaining
                scores.append(float(found.score))
            if len(scores) == count:
                break
        return self.space.rows(asked[len(person.designs) :]), scores

    def _gains(self, outputs: Tree, designs: Floats) -> Floats:
        found = _gains(self._behaviour, self._scaling, outputs, self._format.shape(designs))
        if not np.isfinite(gains := np.asarray(found)).all():
            raise ValueError("the behaviour gives no finite probabilities for some question")
        return gains

    def _prior_at(self, context: bytes) -> Normal:
        features: Tree = np.frombuffer(context, np.float32)
        return one_person.new_person(self.fitted.model, self.fitted.fit.posterior, features)


def random_designs(
    key: Key, space: QuestionSpace, count: int, asked: Floats | None = None
) -> Floats:
    """Up to `count` distinct random questions [R, V], none of which is among those `asked`."""
    earlier = space.levels(space.table_format.blank(0) if asked is None else asked)
    tried = blocks.doubled(2 * count, _ATTEMPTS)
    found = jax.device_get(conjoint.random_questions(key, space.profiles, _padded(earlier), tried))
    distinct = {frozenset(map(tuple, one)): one for one in found.levels[found.allowed].tolist()}
    levels = np.array(list(distinct.values())[:count], int).reshape(-1, *earlier.shape[1:])
    return space.rows(levels)


def example_designs(key: Key, space: QuestionSpace, count: int) -> Floats:
    """The same, or an error if the spec allows no question."""
    if not len(designs := random_designs(key, space, count)):
        raise ValueError(
            f"no question of {space.profiles.options} options was found in which none is "
            "forbidden, repeated or dominated: add levels, forbid less, or show fewer"
        )
    return designs


def _padded(levels: Integers) -> Tree:
    padding = blocks.doubled(len(levels), LEAST_ROWS) - len(levels)
    return np.concatenate([levels, np.full((padding, *levels.shape[1:]), -1)]).astype(np.int32)


@compiling.jit
def _constrained(scaling: Scaling, outputs: Array) -> Hidden:
    return scaling.constrain(outputs)


@compiling.jit
def _gains(behaviour: Behaviour, scaling: Scaling, outputs: Array, designs: Design) -> Array:
    draws = blocks.stored(scaling.constrain(outputs))

    def gain(design: Design) -> Array:
        return enumerated.person_eig(behaviour, draws, design).value

    return blocks.map_blocks(gain, designs, 64 * outputs.shape[1], None)
