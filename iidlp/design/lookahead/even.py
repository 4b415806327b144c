"""The baseline for a budget: the same share of it in every period, on people drawn at random."""

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Array, Key, Tree
from iidlp.design.base import Decision, Policy, adopt_functions
from iidlp.design.greedy import ScoreAndSelect
from iidlp.design.lookahead.pacing import rounded
from iidlp.design.method import search_within
from iidlp.design.period import Period
from iidlp.design.search.space import Space
from iidlp.inference.base import Feature
from iidlp.information.estimate import PerPerson
from iidlp.models.history import History
from iidlp.population.model import Model


class EvenSpending(Policy):
    """Spreads the budget evenly over the periods, and lets a policy ask people drawn at random.

    The budget is that of the method's `Stopping`, and the horizon that of the `Outlook`. Any
    built-in policy sees only the people who were drawn, so their questions complement each other.

    Attributes:
        policy: Chooses their designs.

    >>> policy = iidlp.EvenSpending(iidlp.get_method("auto").chooser)
    >>> method = iidlp.Method(iidlp.Bayes(), policy=policy, stopping=iidlp.Stopping(budget=200))
    """

    policy: Policy

    def __post_init__(self) -> None:
        adopt_functions(self, "policy")

    @property
    def needs(self) -> Feature:
        """What its policy needs."""
        return self.policy.needs

    @property
    def enumerates(self) -> bool:
        """Whether its policy does."""
        return self.policy.enumerates

    @property
    def handles_padding(self) -> bool:
        """Whether its policy does."""
        return self.policy.handles_padding

    @property
    def searches(self) -> bool:
        """Whether its policy does."""
        return self.policy.searches

    def within(self, space: Space) -> "EvenSpending":
        """The same, with its policy within `space`."""
        if isinstance(policy := self.policy, ScoreAndSelect):
            return self.replace(policy=policy.replace(search=search_within(policy, space)))
        return self.replace(policy=policy.within(space))

    def init(self, key: Key, model: Model, history: History) -> Tree:
        """Its policy's state."""
        return self.policy.init(key, model, history)

    def decide(self, key: Key, period: Period, state: Tree) -> Decision:
        """Its policy's decision, for the people who are drawn."""
        lot_key, rounding_key, key = jax.random.split(key, 3)
        (people, each), real = period.shape, period.true_sizes
        order = jnp.argsort(jnp.where(period.present, jax.random.uniform(lot_key, (people,)), 2))
        quota = jnp.asarray(real.people * each)
        if (left := period.budget_left) is not None:
            share = rounded(rounding_key, left / period.outlook.periods_left)
            quota = jnp.minimum(share.astype(jnp.int32), quota)
        drawn = _reordered(period, order)
        if self.handles_padding:  # Those who were not drawn then count as padding.
            drawn = drawn.replace(sizes=real._replace(people=jnp.maximum(-(-quota // each), 1)))
        decision = self.policy.decide(key, drawn, state)
        wanted = jnp.arange(people * each).reshape(people, each) < quota
        if decision.wanted is not None:
            wanted &= jnp.asarray(decision.wanted, bool)
        places = jnp.argsort(order)
        rows = trees.as_arrays(decision.designs), decision.candidate, wanted
        designs, candidate, wanted = trees.take(rows, places)
        scores, estimate = jax.tree.map(
            lambda leaf: leaf[:, places] if leaf.ndim == 2 else leaf,
            (decision.scores, decision.estimate),
        )
        return decision.replace(
            designs=designs,
            candidate=candidate,
            wanted=wanted,
            stop=decision.stop | period.spent,
            scores=scores,
            estimate=estimate,
        )


def _reordered(period: Period, order: Array) -> Period:
    """The period with its cohort in another order [N]."""
    contexts, people = trees.take((period.contexts, period.people), order)
    candidates, allowed = period.candidates, trees.take(period.allowed, (slice(None), order))
    if isinstance(candidates, PerPerson):
        candidates = trees.take(candidates, (slice(None), order))
    return period.replace(contexts=contexts, people=people, candidates=candidates, allowed=allowed)
