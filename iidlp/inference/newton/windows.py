"""A history's people, taken a few at a time in any order, so that each step fits the cache."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import trees
from iidlp.base.blocks import doubled
from iidlp.base.types import Array
from iidlp.models.history import History
from iidlp.models.panel import Layout, Panel, arrange

_LANES, _MOST_LANES = 2**12, 2**17  # chunks times points that are worked on at once
_SMALL_PASS = 2**17  # So many points cost too little to be worth having fewer.
_SHORTEST_BATCH, _LONGEST_BATCH, _BATCH_PER_EFFECT = 8, 256, 64


class Sizes(NamedTuple):
    """What is static about a history's arrangement."""

    layout: Layout  # of one block
    longest: int  # the most chunks that one person has
    varying: bool  # whether anyone's context changes between their answers

    @classmethod
    def for_any(cls, history: History) -> "Sizes":
        """Sizes that hold whatever is later written to the history's buffer."""
        return cls(Layout.for_any(history), history.capacity, history.context.shape[1] > 0)

    @classmethod
    def of(cls, history: History) -> "Sizes":
        """Sizes for a history whose values are known."""
        layout, host = Layout.of(history), jax.device_get(history)
        order = np.flatnonzero(host.mask)[np.argsort(host.person[host.mask], kind="stable")]
        person, context = host.person[order], host.context[order]
        same, changed = person[1:] == person[:-1], (context[1:] != context[:-1]).any(1)
        starts = np.flatnonzero(np.r_[True, ~same | changed])
        chunks = -(-np.diff(starts, append=len(order)) // layout.width)
        longest = np.bincount(np.cumsum(np.r_[0, ~same])[starts], chunks).max()
        return cls(layout, doubled(int(longest), 1), bool(np.any(same & changed)))

    def batch(self, effects: int, points: int) -> int:
        """M, a power of two. If they fit, two batches hold `points` for each of the `effects`."""
        if not effects:
            return 1
        free = min(_SMALL_PASS // self.layout.people, _BATCH_PER_EFFECT * effects)
        most = min(_LONGEST_BATCH, _MOST_LANES // self.longest)
        return doubled(min(max(points * effects // 2, free), most), _SHORTEST_BATCH)

    def window(self, batch: int) -> int:
        """n, the chunks of a window. It has as many places for people."""
        return min(max(_LANES // max(batch, 4), 2 * self.longest), self.layout.chunks)


class People(NamedTuple):
    """The answers by person. The people who answered come first among the N places."""

    panel: Panel  # one block
    chunks: Array  # [N], how many each has
    first: Array  # [N], the number of the first of those

    @classmethod
    def of(cls, history: History, sizes: Sizes) -> "People":
        """Arranges a history."""
        panel = trees.take(arrange(history, sizes.layout), 0)
        chunks = panel.by_person(panel.live[0].astype(jnp.int32), sizes.layout.people)
        return cls(panel, chunks, jnp.cumsum(chunks) - chunks)

    def window(self, order: Array, start: Array, size: int, single: bool) -> "Window":
        """As many whole people from `order[start:]` as fit. `single` says each has one chunk."""
        slots = jnp.arange(size, dtype=jnp.int32)
        who = order.at[start + slots].get(mode="fill", fill_value=len(order))
        counts = self.chunks.at[who].get(mode="fill", fill_value=0)
        ends = slots + 1 if single else jnp.cumsum(counts)
        present = (counts > 0) & (ends <= size)
        seat = slots if single else jnp.cumsum(jnp.zeros_like(slots).at[ends].add(1, mode="drop"))
        live = slots < jnp.max(ends * present)
        first = self.first.at[who].get(mode="clip") - (ends - counts)
        chunk = jnp.where(live, trees.gather(first, seat) + slots, 0)
        panel = self.panel
        design, answer, answered, share = jax.tree.map(
            lambda leaf: leaf.at[..., chunk].get(mode="promise_in_bounds"),
            (panel.design, panel.answer, panel.live, panel.share),
        )
        context = trees.gather(panel.context, chunk)
        own = Panel(context, seat, design, answer, answered & live, share * live)
        return Window(own, jnp.where(present, who, len(order)), present, single)


class Window(NamedTuple):
    """The chunks of a few people."""

    panel: Panel
    who: Array  # [n], each person's place among the N, or N
    present: Array  # [n]
    single: bool

    def by_person(self, values: Array) -> Array:
        """Sums `values` [chunks, ...] over each person's chunks."""
        return values if self.single else self.panel.by_person(values, len(self.who))

    def on_chunks(self, values: Array) -> Array:
        """Each chunk's entry of `values` [people, ...]."""
        return values if self.single else self.panel.on_chunks(values)

    def mean(self, values: Array) -> Array:
        """The mean of `values` [chunks, ...] over each person's answers."""
        return self.by_person(values * jnp.expand_dims(self.panel.share, range(1, values.ndim)))
