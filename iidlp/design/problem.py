"""What a study's model will be used for: choosing one of some actions for each person."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import blocks, trees
from iidlp.base.types import Answer, Array, Design, Draws, Hidden, Key, Scalar, Tree
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History

BYTES_PER_UTILITY = 16
"""The working memory for one utility, with the numbers that it is computed from."""


class DecisionProblem(struct.PyTreeNode):
    """Actions of which each person will get one, and what each action is worth.

    `price_posting` and `portfolio_offer` build two common ones.

    Attributes:
        actions: The A actions [A, ...], as any pytree.
        utility: `utility(action, hidden)` is what one action is worth, such as its expected profit,
            for one person with the hidden parameters `hidden`.
        earnings: `earnings(design, answer)` is what one answer earns during the study, in the units
            of `utility`. It is negative for a cost. By default answers are free.
        people: How many people the decision will be made for. It weighs what an answer teaches
            against what it earns, so `earnings` needs it.

    >>> def sale(price, hidden):
    ...     return price * (hidden["valuation"] >= price)
    >>> problem = iidlp.DecisionProblem(jnp.array([4.0, 9.0]), sale)
    >>> draws = {"valuation": jnp.array([[5.0], [5.0], [10.0]])}  # three draws of one person
    >>> problem.best(draws).tolist()
    [0]
    >>> problem.regret(draws, truth={"valuation": jnp.array([10.0])}).tolist()
    [5.0]
    """

    actions: Tree
    utility: Callable[[Tree, Hidden], Array]
    earnings: Callable[[Design, Answer], Array] | None = None
    people: Scalar | None = None

    def __post_init__(self) -> None:
        for name in ("utility", "earnings"):
            if (function := vars(self)[name]) is None and name == "earnings":
                continue
            if not callable(function):
                raise ValueError(f"{name} must be a function, not {function!r}")
            object.__setattr__(self, name, trees.as_pytree(function))
        if isinstance(self.actions, list):
            object.__setattr__(self, "actions", trees.as_arrays(self.actions))
        if self.earnings is not None and self.people is None:
            raise ValueError("to weigh earnings, say for how many people the decision is made")
        if isinstance(self.people, int | float) and not 0 <= self.people < float("inf"):
            raise ValueError(f"people must be finite and at least 0, not {self.people}")

    def utilities(self, hidden: Hidden) -> Array:
        """The utility [A, N] of each action for people with the parameters `hidden` [N, ...]."""
        actions = trees.as_arrays(self.actions)
        shape = trees.length(actions, "actions"), trees.length(hidden, "people's parameters")
        values = jax.vmap(jax.vmap(self.utility, (None, 0)), (0, None))(actions, hidden)
        if (given := jnp.shape(values)) != shape:
            raise ValueError(f"a utility must be one number, but has shape {given[2:]}")
        return trees.as_float(values)

    def best(self, draws: Draws) -> Array:
        """The index [N] of each person's action of most mean utility over draws [S, N, ...]."""
        draws = trees.as_arrays(draws)
        one_draw = jax.eval_shape(self.utilities, trees.take(draws, 0))
        total = blocks.sum_blocks(self.utilities, draws, BYTES_PER_UTILITY * one_draw.size, None)
        return total.argmax(0)

    def regret(self, draws: Draws, truth: Hidden) -> Array:
        """What each person's `best` action loses [N] to the best one under `truth` [N, ...]."""
        true, taken = self.utilities(trees.as_arrays(truth)), self.best(draws)
        if taken.shape != true.shape[1:]:
            raise ValueError(f"the draws are of {len(taken)} people, the truth of {true.shape[1]}")
        return true.max(0) - true[taken, jnp.arange(len(taken))]

    def earned(self, history: History) -> Array:
        """What all the answers of `history` have earned."""
        return jnp.sum(jax.vmap(self._earning)(history.design, history.answer), where=history.mask)

    def expected_earnings(
        self, key: Key, behaviour: Behaviour, draws: Hidden, design: Design
    ) -> Array:
        """What one person with `draws` [S, ...] should earn by their answer to one design.

        It is exact for the draws if answers can be enumerated. Otherwise the key seeds an answer
        under each draw.
        """
        if self.earnings is None:
            return jnp.zeros(())
        each = jax.vmap(self._earning, (None, 0))
        if count := answers.count_for(behaviour, design):
            chances = jax.vmap(lambda one: answers.probabilities(behaviour(one, design)))(draws)
            chances = chances.mean(0)  # An option that is not on offer may earn NaN.
            return jnp.sum(chances * each(design, jnp.arange(count)), where=chances > 0)
        keys = jax.random.split(key, trees.length(draws, "draws"))
        simulated = jax.vmap(lambda key, one: behaviour(one, design).sample(seed=key))(keys, draws)
        return each(design, simulated).mean()

    def _earning(self, design: Design, answer: Answer) -> Array:
        value = trees.as_float(0 if self.earnings is None else self.earnings(design, answer))
        if value.ndim:
            raise ValueError(f"earnings must be one number, but have shape {value.shape}")
        return value
