"""What a maximum-likelihood fit reports beside its classical standard errors."""

import math
import statistics
from typing import Literal

import jax
import numpy as np
from flax import struct

from iidlp.base.trees import static
from iidlp.base.types import Array
from iidlp.inference.posteriors import Posterior, Stored, with_effects


class Limit(struct.PyTreeNode):
    """A coefficient that has no finite estimate, and what the answers do say about it.

    Attributes:
        parameter: The number that it belongs to, such as `time` or `worths[2]`.
        kind: The `level` at the mean context, a `slope`, a standard deviation or correlation of
            the random effects' `covariance`, or a `weight` of any other function of context.
        feature: For a slope, the context's column.
        other: For a covariance, the second number. It is `parameter` for a standard deviation.
        side: Whether the coefficient lies `below` or `above` its limit, in the parameter's own
            units. None if the likelihood is flat both ways, so that it is not identified.
        profile: K points along the profile likelihood, or None if `side` is.
        covariances: [K, Q], the parameters of the random effects' covariance at those points.
        distances: [K], rising: the square root of twice the log-likelihood that each has lost.

    >>> logit = iidlp.multinomial_logit(constant=iidlp.real)
    >>> history = iidlp.make_history(None, [[[0.0], [1.0]]] * 50, [0] * 50)  # Nobody chose 1.
    >>> key, model = jax.random.key(0), iidlp.Model(logit)
    >>> (limit,) = iidlp.fit(key, model, iidlp.Newton(prior_weight=0), history)[0].likelihood.limits
    >>> value = iidlp.draw_hidden(key, model, limit.at(0.95))["constant"]
    >>> limit.parameter, limit.side, round(value.item(), 1)
    ('constant', 'below', -3.2)
    """

    parameter: str = static()
    kind: Literal["level", "slope", "covariance", "weight"] = static()
    feature: int | None = static(None)
    other: str | None = static(None)
    side: Literal["below", "above"] | None = static(None)
    profile: Stored | None = None
    covariances: Array | None = None
    distances: Array | None = None

    def at(self, level: float = 0.9) -> Posterior:
        """The single point at the finite end of the profile-likelihood interval.

        Args:
            level: The interval's confidence. At its end the log-likelihood has fallen by half that
                quantile of χ² with one degree of freedom (Venzon and Moolgavkar, 1988).

        Returns:
            A posterior with one stored draw, in which the other coefficients are at their best.
        """
        if self.profile is None or self.distances is None:
            raise ValueError(f"the {self.kind} of {self.parameter} is not identified either way")
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}")
        distances = np.asarray(self.distances)
        wanted = statistics.NormalDist().inv_cdf((1 + level) / 2)
        after = int(np.clip(np.searchsorted(distances, wanted), 1, len(distances) - 1))
        share = float((wanted - distances[after - 1]) / (distances[after] - distances[after - 1]))
        weights, latents, covariances = jax.tree.map(
            lambda x: (1 - share) * x[after - 1 : after] + share * x[after : after + 1],
            (self.profile.weights, self.profile.latents, self.covariances),
        )
        return with_effects(self.profile.replace(weights=weights, latents=latents), covariances)


class Likelihood(struct.PyTreeNode):
    """The maximum of a likelihood, from `Newton(prior_weight=0)` as its fit's `likelihood`.

    Its posteriors have the structure of the fit's own, whose draws have the classical covariance.
    So `draw_hidden` gives any function of the parameters under each.

    Attributes:
        log_likelihood: At the maximum, with any random effects integrated out.
        error: Its standard error from that integration, or zero.
        null_log_likelihood: Of equal shares among the options on offer. None if the answers cannot
            be enumerated.
        parameters: How many coefficients were estimated.
        answers: How many answers there are.
        people: How many people gave them.
        estimate: The maximum, as a single stored draw.
        clustered: Draws with the sandwich covariance, clustered by person (Liang and Zeger, 1986).
        limits: The coefficients that have no finite estimate. Their draws mean nothing.

    >>> model = iidlp.Model(iidlp.multinomial_logit(constant=iidlp.real))
    >>> history = iidlp.make_history(None, [[[0.0], [1.0]]] * 40, [0, 0, 0, 1] * 10)
    >>> fit, _ = iidlp.fit(jax.random.key(0), model, iidlp.Newton(prior_weight=0), history)
    >>> round(fit.likelihood.log_likelihood, 2), round(fit.likelihood.aic, 2)
    (-22.49, 46.99)
    """

    log_likelihood: float
    error: float
    null_log_likelihood: float | None
    parameters: int
    answers: int
    people: int
    estimate: Posterior
    clustered: Posterior
    limits: tuple[Limit, ...] = ()

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the number of answers as the sample size."""
        return self.parameters * math.log(self.answers) - 2 * self.log_likelihood
