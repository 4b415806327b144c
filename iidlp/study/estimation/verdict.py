"""Whether a fit can be trusted, and the error that keeps a failed one's estimates back."""

from typing import Literal

import msgspec


class UnreliableFitError(ValueError):
    """Estimates were wanted from a fit that failed its checks. The message says what to do.

    >>> issubclass(iidlp.study.UnreliableFitError, ValueError)
    True
    """


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a fit was made, and which of its checks it failed. It is saved with the model.

    Attributes:
        inference: `sampling`, `newton` or `maximum_likelihood`.
        effort: The multiple of the default budget that the fit could spend.
        failures: Each failed check, in words.
        advice: What may mend them.
        chains: How many Markov chains the draws hold, one after another.
        r_hat: The largest rank-normalised split R-hat of any quantity.
        bulk_ess: The least effective sample size (ESS) for a median.
        tail_ess: The least for the ends of a 90% interval.
        divergence: The share of trajectories that diverged.

    >>> iidlp.study.Verdict("newton", failures=("the search has not reached the mode",)).reliable
    False
    """

    inference: Literal["sampling", "newton", "maximum_likelihood"]
    effort: int = 1
    failures: tuple[str, ...] = ()
    advice: str = ""
    chains: int | None = None
    r_hat: float | None = None
    bulk_ess: int | None = None
    tail_ess: int | None = None
    divergence: float | None = None

    @property
    def reliable(self) -> bool:
        """Whether the fit passed every check."""
        return not self.failures

    @property
    def problem(self) -> str:
        """What is wrong and what to do, in two sentences."""
        return f"The fit is unreliable: {', and '.join(self.failures)}. {self.advice}."

    def facts(self) -> dict[str, str | float]:
        """What a report lists."""
        fields = msgspec.structs.asdict(self)
        listed = "effort", "chains", "r_hat", "bulk_ess", "tail_ess", "divergence"
        known = {name: fields[name] for name in listed if fields[name] is not None}
        return {"inference": self.inference, "reliable": self.reliable, **known}


def require_reliable(verdict: Verdict | None, allow_unreliable: bool) -> None:
    """Raises for a failed fit, unless that is allowed. A prior or an early file has no verdict."""
    if verdict and not (verdict.reliable or allow_unreliable):
        raise UnreliableFitError(
            f"{verdict.problem} To use it as it is, pass --allow_unreliable, or in Python "
            "allow_unreliable=True."
        )
