"""A world: who arrives, what can be asked, how they answer, and a test set."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.status import Status, flag
from iidlp.base.types import Answer, Array, Design, Hidden, Key, Tree
from iidlp.design.outlook import Outlook
from iidlp.design.problem import DecisionProblem
from iidlp.design.questions import UNLISTED, Questions
from iidlp.design.search.space import Space
from iidlp.information.estimate import repeated
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import row_log_probability

type TruthPrior = Callable[[Key, Array], Hidden]
"""Draws one truth, and gives its hidden parameters [N, ...] for people with contexts [N, F]."""
type Offers = Callable[[Key, int, Array], Design]
"""Draws a number of designs [count, ...] for a period."""
type Arrivals = Callable[[Key, int, Array], Array]
"""Draws a number of contexts [count, F] for a period."""

_SERVED_SAMPLE = 1000


class Panel(struct.PyTreeNode):
    """The P respondents of a world in which people return, with their own true parameters."""

    people: Array  # [P], their numbers in the history
    contexts: Array  # [P, F]
    hidden: Hidden  # [P, ...]


class HeldOut(struct.PyTreeNode):
    """M people outside the experiment, each with one design and their answer to it."""

    contexts: Array  # [M, F]
    designs: Design  # [M, ...]
    answers: Answer  # [M, ...]
    hidden: Hidden  # [M, ...], those of the true parameters that are known
    noise_free: Hidden  # [M, ...], the same without each person's own noise
    true_nll: Array  # [], NaN if the true model is unknown
    panel: Panel | None = None  # the experiment's own respondents, if they return
    problem: DecisionProblem | None = None  # the decision that is made for each of the M people


class Recorded(struct.PyTreeNode):
    """People whose answer to each candidate is on record. They can answer nothing else."""

    answers: Answer  # [T, N, D, ...]

    def __call__(self, period: Array, seat: Array, slot: Array, questions: Questions) -> Answer:
        """The answers of the people at `seat` [R] of a period's cohort."""
        return trees.take(self.answers, (period, seat, questions.candidate))

    def faults(self, questions: Questions) -> Array:
        """The `Status` of answering `questions`."""
        return unrecorded(questions)


def unrecorded(questions: Questions) -> Array:
    """Flags a wanted design that is none of the candidates, which alone have recorded answers."""
    return flag((questions.candidate == UNLISTED) & questions.wanted, Status.UNRECORDED)


class Simulated(struct.PyTreeNode):
    """People who answer any design by a behaviour.

    The noise in an answer depends on the key, the period, the person and which of their questions
    it is, so every method meets the same noise.
    """

    behaviour: Behaviour
    hidden: Hidden  # [T, N, ...]
    key: Key

    def __call__(self, period: Array, seat: Array, slot: Array, questions: Questions) -> Answer:
        """The answers of the people at `seat` [R] to their question number `slot` [R]."""

        def one(seat: Array, slot: Array, design: Design) -> Answer:
            key = self.key
            for number in (period, seat, slot):
                key = jax.random.fold_in(key, number)
            distribution = self.behaviour(trees.take(self.hidden, (period, seat)), design)
            answer = distribution.sample(seed=key)
            # Otherwise the answer's whole gradient is the score-function term.
            return answer if answer_kinds.is_smooth(distribution) else jax.lax.stop_gradient(answer)

        return jax.vmap(one)(seat, slot, questions.design)

    def faults(self, questions: Questions) -> Array:
        """The `Status` of answering. People with NaN for a parameter would still give answers."""
        return flag(~trees.all_finite(self.hidden), Status.NON_FINITE_INPUT)


class World(struct.PyTreeNode):
    """T periods of arrivals and candidates, with the people who answer them.

    Build one with `simulate_setting`, `simulate_world` or `stream_world`.

    Attributes:
        contexts: Who is asked in each period [T, N, F].
        candidates: The designs on offer [T, D, ...], or a `PerPerson` of [T, D, N, ...]. A policy
            that makes its own designs needs none.
        respondents: How they answer.
        test: What an evaluator scores on.
        space: The designs that a search may propose here.
        prior: What this world's truth was drawn from.
        people: The respondents' numbers [T, N], if they return. Otherwise all are new.
        latents: Those of the truth [W], if it was drawn from a model's own prior.
        served: A sample [M', F] of the people for whom the model will be used, if they differ from
            the arrivals. A policy may see it, so it should not be the test set itself.

    >>> iidlp.simulate_setting(jax.random.key(0), "A", periods=3, test_size=100).contexts.shape
    (3, 50, 16)
    """

    contexts: Array
    candidates: Design | None
    respondents: Recorded | Simulated
    test: HeldOut | None = None
    space: Space | None = None
    prior: TruthPrior | None = None
    people: Array | None = None
    latents: Array | None = None
    served: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", trees.as_pytree(self.prior))

    @property
    def periods(self) -> int:
        """T."""
        return self.contexts.shape[-3]

    @property
    def example_design(self) -> Design:
        """One design, which gives a history its shapes."""
        if self.candidates is not None:
            return trees.take(repeated(trees.take(self.candidates, 0), 1), 0)
        if self.test is not None:
            return trees.take(self.test.designs, 0)
        if self.space is None:
            raise ValueError("without candidates, a space of designs must tell their shape")
        return jax.tree.map(trees.as_float, self.space.lower)

    def outlook(self, period: Array | int) -> Outlook:
        """What a policy may know in `period`, counted from 0: every arrival, but no answer."""
        problem = None if self.test is None else self.test.problem
        return Outlook(period, arrivals=self.contexts, served=self.served, problem=problem)

    def answer(self, period: Array | int, questions: Questions) -> Answer:
        """The answers to one whole proposal for the cohort of `period`, counted from 0."""
        rows, people = len(questions), self.contexts.shape[1]
        if rows == 0 or rows % people:
            raise ValueError(f"give a whole proposal for {people} people, not {rows} rows")
        if trees.is_known(period) and not 0 <= int(period) < self.periods:
            raise ValueError(f"the period must be from 0 to {self.periods - 1}, not {period}")
        seat, slot = np.divmod(np.arange(rows), rows // people)
        return _answer(self.respondents, period, seat, slot, questions)


@compiling.light
def _answer(respondents: Recorded | Simulated, *asked: Tree) -> Answer:
    return respondents(*asked)


def simulate_world(
    key: Key,
    behaviour: Behaviour,
    *,
    truth: Callable[[Key | None, Array], Hidden],
    arrivals: Arrivals,
    offers: Offers,
    test_offers: Offers | None = None,
    periods: int = 15,
    people: int = 50,
    candidates: int = 10,
    test_size: int = 5000,
    stay: int = 1,
    fixed_candidates: bool = False,
    served: Callable[[Key, int], Array] | None = None,
    problem: DecisionProblem | None = None,
) -> World:
    """Builds a world of your own. More periods extend it without changing the earlier ones.

    Args:
        key: Seeds everything.
        behaviour: How people answer.
        truth: `truth(key, contexts)` gives people's hidden parameters [N, ...]. The key seeds their
            random effects, and is None if those are to be left out.
        arrivals: `arrivals(key, count, period)` draws contexts [count, F]. Periods count from 0.
        offers: `offers(key, count, period)` draws designs [count, ...].
        test_offers: The same for the test set, if its designs differ.
        periods: T.
        people: N, the respondents in each period.
        candidates: D.
        test_size: M. Test people and their designs come from all periods in turn.
        stay: For how many periods a cohort returns, with the same contexts and random effects,
            before the next replaces it. `periods` or more gives one fixed panel.
        fixed_candidates: Whether every period offers the first period's candidates.
        served: `served(key, count)` draws the contexts [count, F] of people for whom the model will
            be used. They make up the test set, and policies may see another sample of them.
        problem: The decision that will be made for each test person. Policies may see it, and
            `BayesEvaluator` reports its regret.

    Returns:
        A `World` for `run_experiment`.

    >>> world = iidlp.simulate_world(
    ...     jax.random.key(0),
    ...     iidlp.posted_price.fix(sharpness=3.0),
    ...     truth=lambda key, x: {"valuation": 1 + x[:, 0]},
    ...     arrivals=lambda key, count, period: jax.random.uniform(key, (count, 1)),
    ...     offers=lambda key, count, period: jnp.linspace(1.0, 2.0, count),
    ...     periods=3, people=2, test_size=10, stay=2,
    ... )
    >>> world.people.tolist()
    [[0, 1], [0, 1], [2, 3]]
    """
    sizes = {"periods": periods, "people": people, "candidates": candidates, "test_size": test_size}
    for name, size in (sizes | {"stay": stay}).items():
        if size < 1:
            raise ValueError(f"{name} must be positive, not {size}")
    period_key, answer_key, test_key, test_answer_key = jax.random.split(key, 4)

    def draw(
        key: Key, period: Array, arrivals: Arrivals, people: int, designs: int, offers: Offers
    ) -> tuple[Array, Design, Hidden]:
        arrival_key, offer_key, noise_key = jax.random.split(key, 3)
        contexts = trees.as_float(arrivals(arrival_key, people, period))
        if contexts.ndim != 2 or len(contexts) != people:
            raise ValueError(f"arrivals must give [{people}, features], not {contexts.shape}")
        offered, hidden = offers(offer_key, designs, period), truth(noise_key, contexts)
        if (count := trees.length(offered, "offers")) != designs:
            raise ValueError(f"offers must give {designs} designs, not {count}")
        trees.length((contexts, hidden), "contexts and the truth's parameters")
        return contexts, offered, hidden

    contexts, offered, hidden = jax.vmap(
        lambda key, period: draw(key, period, arrivals, people, candidates, offers)
    )(trees.numbered_keys(period_key, periods), jnp.arange(periods))
    if fixed_candidates:
        offered = trees.take(offered, jnp.zeros(periods, int))
    numbers, panel = None, None
    if stay > 1:
        waves = jnp.arange(periods, dtype=jnp.int32) // min(stay, periods)
        numbers = waves[:, None] * people + jnp.arange(people, dtype=jnp.int32)
        contexts, hidden = trees.take((contexts, hidden), waves * min(stay, periods))
        arriving = numbers, contexts, hidden
        panel = Panel(*jax.tree.map(lambda leaf: jax.lax.collapse(leaf[::stay], 0, 2), arriving))

    def tested(key: Key, count: int, period: Array) -> Array:
        return arrivals(key, count, period) if served is None else served(key, count)

    sample_key = jax.random.fold_in(test_answer_key, test_size)  # which is no test person's
    sample = None if served is None else trees.as_float(served(sample_key, _SERVED_SAMPLE))
    test_contexts, designs, test_hidden = jax.vmap(
        lambda k, t: trees.take(draw(k, t, tested, 1, 1, test_offers or offers), 0)
    )(trees.numbered_keys(test_key, test_size), jnp.arange(test_size) % periods)
    answers = jax.vmap(lambda key, hidden, design: behaviour(hidden, design).sample(seed=key))(
        trees.numbered_keys(test_answer_key, test_size), test_hidden, designs
    )
    true_nll = -row_log_probability(behaviour, test_hidden, designs, answers).mean()
    noise_free = truth(None, test_contexts)
    test = HeldOut(
        test_contexts, designs, answers, test_hidden, noise_free, true_nll, panel, problem
    )
    respondents = Simulated(behaviour, hidden, answer_key)
    return World(contexts, offered, respondents, test, people=numbers, served=sample)
