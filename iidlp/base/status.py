"""How compiled code reports a fault, and how the host turns that into an exception."""

import enum

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array


class Status(enum.IntFlag):
    """Faults, as the bits of an integer that compiled code can return.

    >>> print(iidlp.StatusError(iidlp.Status.OVERFLOW))
    the history is full: give it a larger capacity
    """

    OK = 0
    OVERFLOW = 1
    INVALID_ANSWER = 2
    NON_FINITE_INPUT = 4
    NON_FINITE_FIT = 8
    NON_FINITE_SCORES = 16
    INVALID_PICK = 32
    NO_DESIGN = 64
    UNSCALED = 128
    NON_FINITE_DESIGN = 256
    UNRECORDED = 512
    MISFIT_LAYOUT = 1024


_REASONS = {
    Status.OVERFLOW: "the history is full: give it a larger capacity",
    Status.INVALID_ANSWER: "an answer is not one that its design allows (mask missing answers)",
    Status.NON_FINITE_INPUT: "a context or design, or its likelihood, is not finite",
    Status.NON_FINITE_FIT: "the fit is not finite: check the behaviour and the scale of the inputs",
    Status.NON_FINITE_SCORES: "a candidate's score is not finite, so no design was chosen",
    Status.INVALID_PICK: "the method picked a candidate that does not exist",
    Status.NO_DESIGN: "the search found no design that meets the constraints and has a finite gain",
    Status.UNSCALED: (
        "the paper's fits need inputs of order one: standardise the contexts and use "
        "Behaviour.scaled_to, or fit with Bayes as auto does"
    ),
    Status.MISFIT_LAYOUT: "the learner's layout was sized for another history: leave it as None",
    Status.NON_FINITE_DESIGN: "the policy returned a design that is not finite",
    Status.UNRECORDED: "the policy chose a design that is no candidate, so no answer is on record",
}


class StatusError(ValueError):
    """A fault that compiled code reported. `status` holds its bits.

    >>> iidlp.Status.OVERFLOW in iidlp.StatusError(iidlp.Status(3)).status
    True
    """

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return "; ".join(_REASONS[fault] for fault in self.status)


def flag(condition: Array | bool, fault: Status) -> Array:
    """The bit of `fault` if `condition` holds anywhere, and zero otherwise."""
    return jnp.where(jnp.any(condition), jnp.int32(fault.value), jnp.int32(0))


def raise_for_status(status: Array) -> None:
    """Raises `StatusError` if any entry of `status` holds a fault.

    Under `jit` or `vmap` the value is unknown and this does nothing: return the status from the
    transformed function and call this on it.

    Args:
        status: Bits of `Status`, of any shape.

    >>> iidlp.raise_for_status(jnp.array([0, 1]))
    Traceback (most recent call last):
    iidlp.base.status.StatusError: the history is full: give it a larger capacity
    """
    if isinstance(status, jax.core.Tracer):
        return
    if faults := int(np.bitwise_or.reduce(np.ravel(status))):
        raise StatusError(Status(faults))
