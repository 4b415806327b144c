"""Candidates found by optimisation, in place of a given list."""

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.status import Status, flag
from iidlp.base.streams import Stream
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.base import Criterion, Part, scores_of
from iidlp.design.period import Period
from iidlp.design.search import evolution, gradient
from iidlp.design.search.space import Space
from iidlp.inference.base import Feature
from iidlp.information.enumerated import person_eig
from iidlp.information.estimate import PerPerson, by_person
from iidlp.information.own import own_bytes
from iidlp.models import answers

_HINTS = 12  # the latest designs, which a search tries first
_GRADIENT_STEPS = 24


class Search(Part):
    """Replaces each period's candidates with the designs of a `Space` that score highest.

    It is an evolutionary search of the method's own criterion, which need not be smooth. It starts
    from the latest designs and from points spread over the space. The method then chooses as usual
    among the best designs of the last round and of earlier ones.

    The latest designs were other people's if there is a cohort. So if its answers can be listed,
    the search also starts from each person's best designs by gradient steps on their own gain.

    Attributes:
        space: The designs that may be shown.
        per_person: Whether each person gets designs of their own, if the criterion scores each.
            Otherwise they are optimised for the sum of the cohort's scores.
        restarts: How many designs each round keeps. Twice as many become the candidates.
        steps: How many rounds. With none, the candidates are random designs.
        draws: The most posterior draws that the criterion gets in a round. They are drawn anew.
        population: How many designs each round scores.

    >>> method = iidlp.get_method("auto").replace(search=iidlp.Search(iidlp.Space(5.0, 50.0)))
    """

    space: Space
    per_person: bool = static(True)
    restarts: int = static(6)
    steps: int = static(8)
    draws: int = static(64)
    population: int = static(40)

    handles_padding = True

    def __post_init__(self) -> None:
        trees.require_counts(self, "restarts", "draws", "population")
        if self.steps != 0:
            trees.require_counts(self, "steps")

    def __call__(
        self, key: Key, period: Period, criterion: Criterion
    ) -> tuple[Design | PerPerson, Array]:
        """2 × `restarts` candidates, and a `Status`."""
        space, history, rough = self.space, period.history, period.replace(most_draws=self.draws)
        if not self.steps:
            designs = space.sample(key, 2 * self.restarts)
            allowed = jax.vmap(space.violation)(designs) <= 0
            kept = jnp.where(allowed, jnp.arange(len(allowed)), allowed.argmax())
            return trees.take(designs, kept), flag(~allowed.any(), Status.NO_DESIGN)

        example = rough.offering(trees.take(history.design, slice(1)))
        separate = jax.eval_shape(lambda: scores_of(criterion(key, example), example)).ndim == 2
        searches = len(period.contexts) if self.per_person and separate else 1

        def offer(designs: Design) -> Design | PerPerson:
            return PerPerson(designs) if searches > 1 else trees.take(designs, (slice(None), 0))

        def score(number: Array, designs: Design) -> Array:
            own = rough.offering(offer(designs))
            scores = scores_of(criterion(jax.random.fold_in(key, number), own), own)
            scores = scores.reshape(len(scores), -1)
            return scores if searches > 1 else scores.sum(1, keepdims=True)

        rows = history.size - 1 - jnp.arange(_HINTS)
        latest = jax.vmap(space.point)(trees.take(history.design, rows % history.capacity))
        hints = jnp.where(rows[:, None] >= 0, latest, jnp.nan)[:, None].repeat(searches, 1)
        climbed = None
        if searches > 1 and Feature.UNCERTAINTY in criterion.needs and _listed(period):
            climbed = self._climbed(jax.random.fold_in(key, self.steps), period)
            hints = jnp.concatenate([climbed.points, hints])
        size = max(self.population, 4 * self.restarts)
        rounds = evolution.evolve(
            Stream.of(key), score, space, hints, rounds=self.steps, size=size, elites=self.restarts
        )
        # The winners of earlier rounds add variety, and guard against the last round's noise.
        ranks, ages = jnp.divmod(jnp.arange(self.restarts), max(self.steps - 1, 1))
        earlier = trees.take(rounds, (jnp.maximum(self.steps - 2 - ages, 0), ranks))
        earlier = climbed or earlier
        points, values = jax.tree.map(
            lambda *both: jnp.concatenate(both), trees.take(rounds, -1), earlier
        )
        points = jnp.where(values[..., None] > -jnp.inf, points, points[0])
        missing = (values[0] == -jnp.inf) & period.present[:searches]
        return offer(jax.vmap(jax.vmap(space.design))(points)), flag(missing, Status.NO_DESIGN)

    def _climbed(self, key: Key, period: Period) -> evolution.Ranked:
        """Each person's local maxima [restarts, N] of their own expected information gain."""
        draw_key, start_key = jax.random.split(key)
        draws, space = by_person(period.draw(draw_key, 2 * self.draws)), self.space

        def one(person: tuple[Key, Hidden]) -> evolution.Ranked:
            def gain(design: Design) -> Array:
                return person_eig(period.behaviour, person[1], design).value

            found = gradient.maximise(person[0], gain, space, self.restarts, _GRADIENT_STEPS)
            return evolution.Ranked(jax.vmap(space.point)(found.designs), found.values)

        people = trees.numbered_keys(start_key, len(period.contexts)), draws
        item_bytes = 2 * self.restarts * own_bytes(period.behaviour, draws, period.history.design)
        found = blocks.map_blocks(one, people, item_bytes, None)
        points, values = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), found)
        # A design on the edge of a constraint may round to just outside it.
        violations = jax.vmap(jax.vmap(lambda point: space.violation(space.design(point))))(points)
        return evolution.Ranked(points, jnp.where(violations <= 0, values, -jnp.inf))


def _listed(period: Period) -> bool:
    return bool(answers.count_for(period.behaviour, trees.take(period.history.design, 0)))
