"""A history arranged by person, for fits with random effects.

Each person's answers are grouped into chunks of fixed width A that share one context, so the
network runs once per chunk, and people who answered very different numbers of questions waste
little padding. A block holds all the chunks of some people.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.blocks import doubled, repeat, sum_axis
from iidlp.base.types import Answer, Array, Design, Hidden
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History

_CHUNK_COST = 3  # A chunk's network and random effects cost about as much as this many answers.
_MAX_WIDTH = 64  # answers in a chunk
_ONE_CHUNK = 0.9  # In a growing history this share of people have one chunk, if that wastes little.
_ONE_BLOCK = 2**30  # a stride that no history reaches
_LEAST = 32  # Sizes below this cost too little to tell apart.
_SMALL_WIDTH = 4
_BRIEF = 4.5  # answers per person
FEW_ROWS = 512
"""Small tables are padded to this capacity, which is no sign that they will grow."""


class Layout(NamedTuple):
    """The static sizes of a `Panel`."""

    width: int  # A
    chunks: int  # per block
    people: int  # per block
    blocks: int = 1
    stride: int = _ONE_BLOCK  # A person's block is the number of their first chunk over this.
    one_each: bool = False  # whether each person has one chunk, which then has their number
    brief: bool = False  # whether people gave few answers each

    @classmethod
    def for_any(cls, history: History) -> "Layout":
        """Sizes that hold whatever is later written to the history's buffer."""
        return cls(1, history.capacity, history.capacity)

    @classmethod
    def of(cls, history: History, block_rows: int | None = None) -> "Layout":
        """Sizes for a history whose values are known, in blocks of about `block_rows` rows.

        They are within a quarter of what it needs. A history with room for twice its rows is
        taken to be growing, and gets powers of two, so that its refits seldom compile again.
        """
        _, seats, places = jax.device_get(_seating(history))
        count, size = max(int(np.sum(jax.device_get(history.mask))), 1), int(history.size)
        growing = size > FEW_ROWS and history.capacity >= 2 * size
        seats, starts = seats[:count], np.flatnonzero(places[:count] == 0)
        lengths, times = np.unique(np.diff(starts, append=count), return_counts=True)
        people = int(seats[-1]) + 1
        brief = count <= _BRIEF * people
        if history.capacity <= FEW_ROWS:  # Padding costs less than compiling for each arrangement.
            needed = int(-(-lengths // _SMALL_WIDTH) @ times)
            room = _LEAST * 4 ** math.ceil(math.log(max(needed / _LEAST, 4), 4))
            if needed == people:
                return cls(_SMALL_WIDTH, room, room, one_each=True, brief=brief)
            return cls(_SMALL_WIDTH, room, room if 4 * people > room else room // 4, brief=brief)
        if growing:  # The cheapest width would change with every period.
            usual = min(np.quantile(lengths.repeat(times), _ONE_CHUNK), 1.5 * count / len(starts))
            width = min(doubled(int(usual), 1), _MAX_WIDTH)
        else:
            widths = range(1, _MAX_WIDTH + 1)
            width = min(widths, key=lambda a: (a + _CHUNK_COST) * (-(-lengths // a) @ times))
        chunks = np.bincount(seats[places[:count] % width == 0])
        stride = max(block_rows // width, int(chunks.max())) if block_rows else _ONE_BLOCK
        blocks = (np.cumsum(chunks) - chunks) // stride
        most = [int(np.bincount(blocks, each).max()) for each in (chunks, None)]
        needed = int(blocks[-1]) + 1
        rounded = functools.partial(doubled, least=_LEAST) if growing and needed == 1 else recurring
        sizes = width, rounded(most[0]), rounded(most[1]), doubled(needed, 1) if growing else needed
        return cls(*sizes, stride, one_each=int(chunks.max()) == 1, brief=brief)


class Panel(NamedTuple):
    """One block, or with a leading axis all of them. Chunks are last, where a CPU is fastest."""

    context: Array  # [chunks, F]
    seat: Array  # [chunks], the number of its person, in the order of people's first answers
    design: Design  # [A, ..., chunks]
    answer: Answer  # [A, ..., chunks]
    live: Array  # [A, chunks]
    share: Array  # [chunks], the chunk's share of its person's answers

    def by_person(self, values: Array, people: int) -> Array:
        """Sums `values` [chunks, ...] over each person's chunks."""
        return jax.ops.segment_sum(values, self.seat, people, mode="promise_in_bounds")

    def on_chunks(self, values: Array) -> Array:
        """Each chunk's entry of `values` [people]."""
        return trees.gather(values, self.seat)

    def log_likelihood(self, behaviour: Behaviour, hidden: Hidden) -> Array:
        """Of each chunk's answers, given its hidden parameters [chunks]."""
        one = functools.partial(answers.log_likelihood, behaviour)
        hidden = jax.tree.map(lambda x: repeat(jnp.moveaxis(x, 0, -1), len(self.live)), hidden)
        # Padding repeats a row, which in an empty history may have no finite gradient.
        hidden = jax.tree.map(self._ignoring_padding, hidden)
        each = jax.vmap(jax.vmap(one, -1))(hidden, self.design, self.answer)
        return sum_axis(jnp.where(self.live, each, 0), 0)

    def holds(self, history: History, layout: Layout) -> Array:
        """Whether this one block has all of the history's answers, as `layout` says it does."""
        own = (
            self.seat == jnp.arange(layout.chunks) if layout.one_each else self.seat < layout.people
        )
        return (self.live.sum() == history.mask.sum()) & own.all(where=self.live[0])

    def _ignoring_padding(self, values: Array) -> Array:
        live = jnp.expand_dims(self.live, range(1, values.ndim - 1))
        return jnp.where(live, values, jax.lax.stop_gradient(values))


def arrange(history: History, layout: Layout) -> Panel:
    """The history's answered rows as blocks of chunks. With no rows, no chunk is live."""
    rows, seats, places = _seating(history)
    live = jnp.arange(history.capacity) < history.mask.sum()
    chunks = jnp.cumsum(places % layout.width == 0) - 1
    blocks = chunks[_run_starts(seats[1:] != seats[:-1])] // layout.stride
    firsts = _run_starts(blocks[1:] != blocks[:-1])
    chunks -= chunks[firsts]
    where = jnp.where(live, blocks, layout.blocks), places % layout.width, chunks
    shape = layout.blocks, layout.width, layout.chunks

    def table(values: Array, fill: Array | int) -> Array:
        return jnp.full(shape, fill, values.dtype).at[where].set(values, mode="drop")

    rows, totals = table(rows, rows[0]), jnp.bincount(seats, live * 1, length=len(seats))
    design, answer = jax.tree.map(
        lambda leaf: jnp.moveaxis(leaf[rows], 2, -1), (history.design, history.answer)
    )
    seat, share = table(seats - seats[firsts], 0)[:, 0], table(1 / totals[seats], 0).sum(1)
    return Panel(history.context[rows[:, 0]], seat, design, answer, table(live, 0), share)


@compiling.jit
def _seating(history: History) -> tuple[Array, Array, Array]:
    """Answered rows by person [C], their people's numbers, and their places in runs of one context.

    The numbers follow people's first answers, so they stay the same as the history grows.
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
    return max(_LEAST, -(-size // step) * step)


def growing_capacity(size: int) -> int:
    """A power of four with room for twice `size` rows. That room costs a fit next to nothing."""
    return 4 ** -(-(2 * size - 1).bit_length() // 2)
