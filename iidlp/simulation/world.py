"""A world: who arrives, what can be asked, how they answer, and a test set."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Answer, Array, Design, Hidden, Key, Tree
from iidlp.design.optimisation import Space
from iidlp.design.questions import Questions
from iidlp.models.behaviour import Behaviour
from iidlp.models.model import row_log_probability

TruthPrior: TypeAlias = Callable[[Key, Array], Hidden]
"""Draws one truth, and gives its hidden parameters [N] for people with contexts [N, F]."""


class HeldOut(struct.PyTreeNode):
    """M people outside the experiment, each with one design and their answer to it."""

    contexts: Array  # [M, F]
    designs: Design  # [M, ...]
    answers: Answer  # [M, ...]
    hidden: Hidden  # [M], those of the true parameters that are known
    noise_free: Hidden  # [M], the same without each person's own noise
    true_nll: Array  # [], NaN if the true model is unknown


class Recorded(struct.PyTreeNode):
    """People whose answer to each candidate is on record. They can answer nothing else."""

    answers: Answer  # [T, N, D, ...]

    def __call__(self, period: Array, seat: Array, slot: Array, questions: Questions) -> Answer:
        """The answers of the people at `seat` [R] of a period's cohort."""
        return trees.take(self.answers, (period, seat, questions.candidate))


class Simulated(struct.PyTreeNode):
    """People who answer any design by a behaviour.

    The noise in an answer depends on the key, the period, the person and which of their questions
    it is, so every method meets the same noise.
    """

    behaviour: Behaviour
    hidden: Hidden  # [T, N]
    key: Key

    def __call__(self, period: Array, seat: Array, slot: Array, questions: Questions) -> Answer:
        """The answers of the people at `seat` [R] to their question number `slot` [R]."""

        def one(seat: Array, slot: Array, design: Design) -> Answer:
            key = self.key
            for number in (period, seat, slot):
                key = jax.random.fold_in(key, number)
            return self.behaviour(trees.take(self.hidden, (period, seat)), design).sample(seed=key)

        return jax.vmap(one)(seat, slot, questions.design)


class World(struct.PyTreeNode):
    """T periods of arrivals and candidates, with the people who answer them."""

    contexts: Array  # [T, N, F]
    candidates: Design  # [T, D, ...], or a `PerPerson` of [T, D, N, ...]
    respondents: Recorded | Simulated
    test: HeldOut | None = None
    space: Space | None = None  # the designs that a search may propose here
    prior: TruthPrior | None = None  # what this world's truth was drawn from

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", trees.as_pytree(self.prior))

    @property
    def periods(self) -> int:
        """T."""
        return self.contexts.shape[-3]

    def answer(self, period: Array | int, questions: Questions) -> Answer:
        """The answers to one whole proposal for the cohort of `period`, counted from 0."""
        rows, people = len(questions), self.contexts.shape[1]
        if rows == 0 or rows % people:
            raise ValueError(f"give a whole proposal for {people} people, not {rows} rows")
        if trees.is_known(period) and not 0 <= int(period) < self.periods:
            raise ValueError(f"the period must be from 0 to {self.periods - 1}, not {period}")
        seat, slot = jnp.divmod(jnp.arange(rows), rows // people)
        return self.respondents(jnp.asarray(period), seat, slot, questions)


def simulate_world(
    key: Key,
    behaviour: Behaviour,
    *,
    truth: Callable[[Key | None, Array], Hidden],
    arrivals: Callable[[Key, int, Array], Array],
    offers: Callable[[Key, int, Array], Design],
    test_offers: Callable[[Key, int, Array], Design] | None = None,
    periods: int = 15,
    people: int = 50,
    candidates: int = 10,
    test_size: int = 5000,
) -> World:
    """Builds a world of your own. More periods extend it without changing the earlier ones.

    Args:
        key: Seeds everything.
        behaviour: How people answer.
        truth: `truth(key, contexts)` gives people's hidden parameters, without individual noise
            if the key is None.
        arrivals: `arrivals(key, count, period)` draws contexts [count, F]. Periods count from 0.
        offers: `offers(key, count, period)` draws designs [count, ...].
        test_offers: The same for the test set, if its designs differ.
        periods: T.
        people: N.
        candidates: D.
        test_size: M. Test people and their designs come from all periods in turn.
    """
    sizes = {"periods": periods, "people": people, "candidates": candidates, "test_size": test_size}
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} must be positive, not {size}")
    period_key, answer_key, test_key, test_answer_key = jax.random.split(key, 4)

    def draw(
        key: Key, period: Array, people: int, designs: int, offers: Tree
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
        lambda key, period: draw(key, period, people, candidates, offers)
    )(trees.numbered_keys(period_key, periods), jnp.arange(periods))
    test_contexts, designs, test_hidden = jax.vmap(
        lambda k, t: trees.take(draw(k, t, 1, 1, test_offers or offers), 0)
    )(trees.numbered_keys(test_key, test_size), jnp.arange(test_size) % periods)
    answers = jax.vmap(lambda key, hidden, design: behaviour(hidden, design).sample(seed=key))(
        trees.numbered_keys(test_answer_key, test_size), test_hidden, designs
    )
    true_nll = -row_log_probability(behaviour, test_hidden, designs, answers).mean()
    noise_free = truth(None, test_contexts)
    test = HeldOut(test_contexts, designs, answers, test_hidden, noise_free, true_nll)
    return World(contexts, offered, Simulated(behaviour, hidden, answer_key), test)
