"""The prior of a `Structure`: levels and slopes, beside an `IndexNetwork` for the other outputs."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from iidlp.base import rows, trees
from iidlp.base.types import Array, Tree
from iidlp.models.parameters import Parameters
from iidlp.population.networks.structure import Structure
from iidlp.population.regression.base import OutputPrior
from iidlp.population.regression.index_network import IndexNetwork, IndexWeights


@dataclasses.dataclass(frozen=True)
class Slopes:
    """The prior of a slope on a standardised feature: `scale` sinh(`tail` z) / √F, for normal z.

    It is narrow with long tails: most covariates matter little, and any may matter much. Its width
    falls with their number F, so that their joint effect does not grow with it.

    Attributes:
        scale: Its width.
        tail: How long its tails are.

    >>> sceptical = iidlp.Hierarchical(slopes=iidlp.Slopes(scale=0.05))
    """

    scale: float = 0.25
    tail: float = 1.5

    def __post_init__(self) -> None:
        trees.require_scales(self, "scale", "tail")


@dataclasses.dataclass(frozen=True)
class Structured:
    """The regression of a `Structure`. Each tuple holds places among the P outputs."""

    affine: tuple[int, ...]  # the shared and the linear outputs
    linear: tuple[int, ...]
    curved: tuple[int, ...]
    slopes: Slopes
    network: IndexNetwork

    @classmethod
    def of(
        cls, structure: Structure, declared: Parameters, slopes: Slopes, network: IndexNetwork
    ) -> "Structured":
        """For a model's parameters."""

        def having(*forms: str) -> tuple[int, ...]:
            return tuple(declared.rows(structure.having(*forms)).tolist())

        return cls(having("shared", "linear"), having("linear"), having("network"), slopes, network)

    def shapes(self, outputs: int, features: int) -> Tree:
        """Zeros in the shapes of the latents."""
        latents = {
            "levels": np.zeros(len(self.affine)),
            "slopes": np.zeros((len(self.linear), features)),
        }
        if self.curved:
            latents["network"] = self.network.shapes(len(self.curved), features)
        return latents

    def expand(self, latents: Tree, prior: OutputPrior) -> Tree:
        """The `levels` [A], the `slopes` [L, F] and the `network`, of those that there are."""
        weights: Tree = {}
        if self.affine:
            weights["levels"] = prior.only(self.affine).levels(latents["levels"])
        if self.linear:
            width = self.slopes.scale / max(latents["slopes"].shape[1], 1) ** 0.5
            weights["slopes"] = width * jnp.sinh(self.slopes.tail * latents["slopes"])
        if self.curved:
            network = self.network.expand(latents["network"], prior.only(self.curved))
            weights["network"] = network._asdict()
        return weights

    def apply(self, weights: Tree, features: Array) -> Array:
        """The outputs [P, N], from standardised contexts [F, N]."""
        outputs = jnp.zeros((len(self.affine) + len(self.curved), features.shape[1]))
        if self.affine:
            outputs = rows.add(outputs, self.affine, weights["levels"][:, None])
        if self.linear:
            trends = rows.map_rows(lambda slopes: slopes @ features, weights["slopes"])
            outputs = rows.add(outputs, self.linear, trends)
        if self.curved:
            curves = self.network.apply(IndexWeights(**weights["network"]), features)
            outputs = rows.add(outputs, self.curved, curves)
        return outputs
