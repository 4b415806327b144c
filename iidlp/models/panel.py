"""A history arranged by person, for fits with individual deviations.

Rows are dealt onto cards. A card holds up to A answers by one person in one context, so the network
runs once per card, and people who answered very different numbers of questions waste no padding.
A block holds all the cards of some people.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import trees
from iidlp.base.types import Answer, Array, Design, Hidden
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History

_CARD_COST = 3  # A card's network and deviations cost about as much as this many answers.


class Layout(NamedTuple):
    """The static sizes of a `Panel`."""

    width: int  # A
    cards: int  # per block
    people: int  # per block
    blocks: int = 1
    stride: int = 2**30  # A person's block is the number of their first card over this.

    @classmethod
    def for_any(cls, history: History) -> "Layout":
        """Sizes that hold whatever is later written to the history's buffer."""
        return cls(1, history.capacity, history.capacity)

    @classmethod
    def of(cls, history: History, block_rows: int | None = None) -> "Layout":
        """Tight sizes for a history whose values are known, rounded up so that they recur."""
        _, seats, places = jax.device_get(_seating(history))
        count = max(int(history.mask.sum()), 1)
        seats, starts = seats[:count], np.flatnonzero(places[:count] == 0)
        lengths, times = np.unique(np.diff(starts, append=count), return_counts=True)
        width = min(range(1, 65), key=lambda a: (a + _CARD_COST) * (-(-lengths // a) @ times))
        cards = np.bincount(seats[places[:count] % width == 0])
        stride = (
            max(block_rows // width, int(cards.max()))
            if block_rows
            else cls._field_defaults["stride"]
        )
        blocks = (np.cumsum(cards) - cards) // stride
        most = [recurring(int(np.bincount(blocks, each).max())) for each in (cards, None)]
        return cls(width, most[0], most[1], int(blocks[-1]) + 1, stride)


class Panel(NamedTuple):
    """One block, or with a leading axis all of them. Cards are last, where a CPU is fastest."""

    context: Array  # [cards, F]
    seat: Array  # [cards], whose card it is, in the order of people's first answers
    design: Design  # [A, ..., cards]
    answer: Answer  # [A, ..., cards]
    live: Array  # [A, cards]
    share: Array  # [cards], the card's share of its person's answers

    def by_person(self, values: Array, people: int) -> Array:
        """Sums `values` [cards, ...] over each person's cards."""
        return jax.ops.segment_sum(values, self.seat, people, mode="promise_in_bounds")

    def on_cards(self, values: Array) -> Array:
        """Each card's entry of `values` [people]."""
        return trees.gather(values, self.seat)

    def log_likelihood(self, behaviour: Behaviour, hidden: Hidden) -> Array:
        """Of each card's answers, given its hidden parameters [cards]."""
        one = functools.partial(answers.log_likelihood, behaviour)
        each = jax.vmap(jax.vmap(one, -1), (None, 0, 0))(hidden, self.design, self.answer)
        return each.sum(0, where=self.live)


def deal(history: History, layout: Layout) -> Panel:
    """The history's answered rows as blocks of cards. With no rows, no card is live."""
    rows, seats, places = _seating(history)
    live = jnp.arange(history.capacity) < history.mask.sum()
    cards = jnp.cumsum(places % layout.width == 0) - 1
    blocks = cards[_run_starts(seats[1:] != seats[:-1])] // layout.stride
    firsts = _run_starts(blocks[1:] != blocks[:-1])
    cards -= cards[firsts]
    where = jnp.where(live, blocks, layout.blocks), places % layout.width, cards
    shape = layout.blocks, layout.width, layout.cards

    def table(values: Array, fill: Array | int) -> Array:
        return jnp.full(shape, fill, values.dtype).at[where].set(values, mode="drop")

    rows, totals = table(rows, rows[0]), jnp.bincount(seats, live * 1, length=len(seats))
    design, answer = jax.tree.map(
        lambda leaf: jnp.moveaxis(leaf[rows], 2, -1), (history.design, history.answer)
    )
    seat, share = table(seats - seats[firsts], 0)[:, 0], table(1 / totals[seats], 0).sum(1)
    return Panel(history.context[rows[:, 0]], seat, design, answer, table(live, 0), share)


@jax.jit
def _seating(history: History) -> tuple[Array, Array, Array]:
    """Answered rows by person [C], their people's seats, and their places in runs of one context.

    Seats follow people's first answers, so they stay the same as the history grows.
    """
    rows = jnp.lexsort((history.person, ~history.mask))
    person, live = history.person[rows], history.mask[rows]
    firsts = jnp.where(live, rows[_run_starts(person[1:] != person[:-1])], history.capacity)
    firsts, rows = jax.lax.sort_key_val(firsts, rows)
    newcomer, context = firsts[1:] != firsts[:-1], history.context[rows]
    starts = _run_starts(newcomer | (context[1:] != context[:-1]).any(1))
    return rows, jnp.cumulative_sum(newcomer, include_initial=True), jnp.arange(len(rows)) - starts


def _run_starts(breaks: Array) -> Array:
    """For each of C entries the index at which its run began, from the C - 1 breaks between."""
    return jax.lax.cummax(jnp.pad(breaks, (1, 0)) * jnp.arange(len(breaks) + 1))


def recurring(size: int) -> int:
    """A size that recurs, and so compiles once: the next of 32, 40, 48, 56, 64, 80 and so on."""
    step = 1 << max(size.bit_length() - 3, 3)
    return max(32, -(-size // step) * step)
