"""Telling when two parts are the same, so that runs can share results and compiled programs.

Every doubt counts as a difference, which costs time and changes no result.
"""

import contextlib
import hashlib
import io
import marshal
import operator
import pickle
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any, cast

import jax

from iidlp.base.types import Key, Tree
from iidlp.design.base import Decision, Policy
from iidlp.design.method import Method
from iidlp.design.period import Period
from iidlp.models.history import History
from iidlp.population.model import Model
from iidlp.simulation.experiment import run_experiment
from iidlp.simulation.world import World

_PROTOCOL = 4


class Sharing:
    """Compares objects by what they hold, and keeps one of each."""

    def __init__(self) -> None:
        self._identities: dict[int, tuple[object, str]] = {}
        self._results: dict[str, object] = {}
        self._structures: dict[str, jax.tree_util.PyTreeDef] = {}

    def digest(self, value: object) -> str:
        """The same for values of the same types and contents, in any process.

        A function made on the spot counts as its code and the variables that it closes over. An
        object whose contents cannot be read is equal only to itself.
        """
        try:
            _Describer(description := io.BytesIO(), self._identity).dump(value)
        except Exception:  # such as a function that closes over itself
            return self._identity(value)
        return hashlib.sha256(description.getbuffer()).hexdigest()

    def once[T](self, function: Callable[..., T], *arguments: object) -> T:
        """The function's result, from an earlier call if one had the same arguments."""
        if (call := " ".join(map(self.digest, (function, *arguments)))) not in self._results:
            self._results[call] = function(*arguments)
        return cast(T, self._results[call])

    def reusing_structure[T](self, tree: T) -> T:
        """The pytree with an earlier one's static parts, if those are the same.

        JAX compares functions by identity, so it would compile again for each new closure.
        """
        leaves, structure = jax.tree.flatten(tree)
        structure = self._structures.setdefault(self.digest(structure), structure)
        return cast(T, jax.tree.unflatten(structure, leaves))

    def _identity(self, value: object) -> str:
        # Keeping the object keeps its id from going to another.
        return self._identities.setdefault(id(value), (value, uuid.uuid4().hex))[1]


class _Describer(pickle.Pickler):
    """Writes out an object's contents. The bytes are hashed, and never unpickled."""

    def __init__(self, file: io.BytesIO, identity: Callable[[object], str]) -> None:
        super().__init__(file, _PROTOCOL)
        self.fast = True  # Otherwise the bytes depend on which equal objects are one object.
        self._identity = identity

    def reducer_override(self, value: object) -> Any:
        if value is tuple:
            return NotImplemented
        if name := _global_name(value):
            return tuple, (name,)
        if isinstance(value, types.FunctionType):
            code = marshal.dumps(value.__code__, 2), value.__globals__.get("__name__")
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return tuple, (code, value.__defaults__, value.__kwdefaults__, vars(value), cells)
        with contextlib.suppress(TypeError, pickle.PicklingError):
            return value.__reduce_ex__(_PROTOCOL)
        return tuple, (self._identity(value),)


def _global_name(value: object) -> str | None:
    """The name under which a module, or a function or a class at the top of one, is imported."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        module, name = operator.attrgetter("__module__", "__qualname__")(value)
        if operator.attrgetter(name)(sys.modules[module]) is value:
            return f"{module}:{name}"
    return None


def reads_model(model: Model, method: Method, world: World, questions: int) -> bool:
    """Whether a method's choices may depend on its model: if it learns, or fails without one."""
    if method.inference is not None:
        return True
    blind = Method(policy=_WithoutModel(method.chooser), stopping=method.stopping)
    try:
        jax.eval_shape(
            lambda key: run_experiment(key, model, blind, world, questions=questions),
            jax.random.key(0),
        )
    except Exception:
        return True
    return False


class _WithoutModel(Policy):
    policy: Policy

    @property
    def searches(self) -> bool:
        return self.policy.searches

    def init(self, key: Key, model: Model, history: History) -> Tree:
        return self.policy.init(key, cast(Model, None), history)

    def decide(self, key: Key, period: Period, state: Tree) -> Decision:
        return self.policy.decide(key, period.replace(model=None), state)
