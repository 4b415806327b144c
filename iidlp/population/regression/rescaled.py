"""The default prior of a network of the user's own: a learnt scale for each weight tensor."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import trees
from iidlp.base.types import Array, Tree
from iidlp.models.parameters import Parameters
from iidlp.population.networks.adapters import initial_weights
from iidlp.population.networks.base import Network, outputs_by_name
from iidlp.population.regression.base import OutputPrior


@dataclasses.dataclass(frozen=True)
class Tensors:
    """The prior of the weights of your own network: normal, with a lognormal sd for each tensor.

    The median sd is that of the tensor as the network initialises it.

    Attributes:
        log_sd_scale: The standard deviation of the logarithm of a tensor's sd.
        constant_sd: The median sd of a tensor that starts as a constant, which is then its mean.

    >>> fixed_scales = iidlp.Hierarchical(tensors=iidlp.Tensors(log_sd_scale=0.0))
    """

    log_sd_scale: float = 0.7
    constant_sd: float = 0.3

    def __post_init__(self) -> None:
        trees.require_scales(self, "log_sd_scale", "constant_sd")


@dataclasses.dataclass(frozen=True)
class Rescaled:
    """Any network, whose outputs each get a level and an amplitude."""

    network: Network
    declared: Parameters
    tensors: Tensors

    def shapes(self, outputs: int, features: int) -> Tree:
        """Zeros in the shapes of the latents."""
        initial = initial_weights(self.network, features)
        return {
            "weights": jax.tree.map(lambda leaf: np.zeros(leaf.shape), initial),
            "scales": jax.tree.map(lambda _: np.zeros(()), initial),
            "outputs": np.zeros((2, outputs)),
        }

    def expand(self, latents: Tree, prior: OutputPrior) -> Tree:
        """The network's weights, and each output's level and amplitude."""

        def tensor(initial: np.ndarray, noise: Array, log_sd: Array) -> Array:
            sd = float(initial.std()) if initial.size else 1.0
            mean, sd = (0.0, sd) if sd else (float(initial.mean()), self.tensors.constant_sd)
            return mean + sd * jnp.exp(self.tensors.log_sd_scale * log_sd) * noise

        initial = initial_weights(self.network, len(prior.scaling.centre))
        level, amplitude = latents["outputs"]
        return {
            "network": jax.tree.map(tensor, initial, latents["weights"], latents["scales"]),
            "levels": prior.levels(level),
            "amplitudes": prior.amplitudes(amplitude),
        }

    def apply(self, weights: Tree, features: Array) -> Array:
        """The outputs [P, N], from standardised contexts [F, N]."""
        named = outputs_by_name(self.network, self.declared, weights["network"], features.T)
        outputs = self.declared.stack(named, features.shape[1:])
        return weights["levels"][:, None] + weights["amplitudes"][:, None] * outputs
