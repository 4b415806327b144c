"""A design method: an inference step, a criterion and a selection rule."""

from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.design.period import Criterion, Selection
from iidlp.design.search import Search
from iidlp.design.selection import Rank
from iidlp.design.stopping import Stopping
from iidlp.inference.fitting import Feature, Inference

_WANTED = {
    Feature.ESTIMATE: "an estimate of the weights",
    Feature.UNCERTAINTY: "a posterior, not a point estimate",
    Feature.FRESH_DRAWS: "fresh posterior draws",
    Feature.VARIATIONAL: "a variational posterior",
}


class Method(struct.PyTreeNode):
    """How designs are chosen. Parts that cannot work together are refused here.

    A method is a pytree whose leaves are its rates, so `vmap` can map over them.

    Attributes:
        inference: Fits the model at the start of each period. None if the criterion needs no fit.
        criterion: Scores the candidates.
        selection: Picks from the scores. By default everyone is shown the best candidate.
        opening: The candidate to show while the history is empty, whatever the scores.
        search: Replaces the candidates with optimised designs.
        stopping: When to stop asking.

    >>> iidlp.Method(iidlp.MaximumLikelihood(), iidlp.InformationGain())
    Traceback (most recent call last):
    ValueError: InformationGain needs a posterior, not a point estimate, which MaximumLikelihood
    does not give
    """

    inference: Inference | None
    criterion: Criterion
    selection: Selection = Rank()
    opening: int | None = static(None)
    search: Search | None = None
    stopping: Stopping | None = None

    def __post_init__(self) -> None:
        provided = getattr(self.inference, "provides", Feature.NONE)
        source = "a method without inference"
        if self.inference is not None:
            source = type(self.inference).__name__
        for name in ("criterion", "selection", "search", "stopping"):
            part = getattr(self, name)
            for feature in getattr(part, "needs", Feature.NONE) & ~provided:
                raise ValueError(
                    f"{type(part).__name__} needs {_WANTED[feature]}, which {source} does not give"
                )
            object.__setattr__(self, name, trees.as_pytree(part))
