"""A fitted model: what it predicts for new people, and its file."""

import io
import warnings
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import pandas as pd
from flax import traverse_util

from iidlp.base.version import VERSION
from iidlp.host import files, plugins
from iidlp.inference.fitting import Fit
from iidlp.inference.forms import Linearised, hierarchy_of
from iidlp.inference.posteriors import Individuals
from iidlp.inference.scaling import Scaling
from iidlp.inference.surfaces import Surfaces
from iidlp.study import choices, modelling, predictions
from iidlp.study.encoding import Encoding, encode
from iidlp.study.learning import Learnt
from iidlp.study.spec import Spec
from iidlp.study.tables import Source

FORMAT = 1
_SEPARATOR = "::"


class _Version(msgspec.Struct):
    model_format: int


class _Record(_Version):
    library: str
    spec: Spec
    encoding: Encoding
    parameters: tuple[str, ...]


class FittedModel(Learnt):
    """A fitted choice model, which predicts for new respondents and holds nobody's answers.

    It comes from `fit`, `load_model` or `Study.refit`. Its `model` and `fit.posterior` work with
    the library's pure functions, on contexts from `encode`.

    Attributes:
        spec: The columns and the model.
        encoding: How each covariate becomes features.
        fit: The posterior of the population.

    Example:
        >>> import pandas as pd
        >>> from iidlp import study
        >>> spec = {"behaviour": "multinomial_logit", "inference": "maximum_likelihood"}
        >>> spec["options"] = {"bus": {"cost": "fare"}, "walk": {"cost": 0}}
        >>> answers = pd.DataFrame({"fare": 1, "answer": ["bus", "walk", "walk", "walk"] * 100})
        >>> model = study.fit(spec, answers, held_out=0).model
        >>> [round(p, 1) for p in model.predict(pd.DataFrame({"fare": [0, 2]}))["p_bus"]]
        [0.5, 0.1]
    """

    def encode(self, people: Source) -> np.ndarray:
        """The covariates of a table of N people, as the features [N, F] that `model` takes."""
        return encode(self.encoding, choices.read_table(self.spec, people, "people"))

    def predict(
        self,
        people: Source,
        questions: Source | None = None,
        *,
        answers: Source | None = None,
        level: float = 0.9,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Each respondent's parameters with credible intervals, and their chance of each answer.

        A respondent's result depends on the seed and on their own data, and not on the other rows.

        Args:
            people: A row per respondent. If its rows hold designs too, each row is predicted.
            questions: Designs to put to everyone, or with a person column to those named.
            answers: Earlier answers, laid out as for `fit`, to infer each respondent's random
                effects from. Those of someone without answers come from the population.
            level: The probability that a credible interval holds, such as 0.9.
            seed: Seeds the posterior draws.

        Returns:
            A row per respondent, or per respondent and design. Each parameter has its posterior
            median as `NAME`, with `NAME_lower` and `NAME_upper`. Given designs, each option has its
            probability as `p_OPTION`, or a numeric answer its mean as `expected_answer`.
        """
        return predictions.predict(self, people, questions, answers, level, seed)

    def save(self, path: str | Path) -> None:
        """Writes an `.npz` file for `load_model`, whole or not at all."""
        warn_if_unreachable(self.spec)
        with files.replacing(Path(path).expanduser()) as draft:
            draft.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the model's file."""
        scaling = {k: v for k, v in vars(self.population.scaling).items() if k != "behaviour"}
        parts = {
            "weights": self.population.weights,
            "scaling": scaling,
            "latents": self.fit.latents,
        }
        if isinstance(posterior := self.fit.posterior, Individuals):
            parts |= {"spread": posterior.spread, "mixing": posterior.mixing}
        record = _Record(FORMAT, VERSION, self.spec, self.encoding, self.model.behaviour.parameters)
        arrays, content = traverse_util.flatten_dict(parts, sep=_SEPARATOR), io.BytesIO()
        np.savez_compressed(content, record=msgspec.json.encode(record).decode(), **arrays)
        return content.getvalue()


def warn_if_unreachable(spec: Spec) -> None:
    """A stored behaviour is only a name, which a script's or a notebook's is to no one else."""
    if spec.behaviour.startswith("__main__:"):
        message = f"only a program that defines {spec.behaviour} can open this: move it to a module"
        warnings.warn(message, stacklevel=3)


def load_model(path: str | Path, *, trust: plugins.Trust = ()) -> FittedModel:
    """Opens a saved model, and runs no code that `trust` does not name.

    Args:
        path: A `model.npz` that `FittedModel.save` or `iidlp fit` wrote.
        trust: The module of the model's behaviour, if that is your own `module:name`, or a list
            of modules that holds it.

    Returns:
        The model, ready to `predict` or to be a study's pilot.

    Raises:
        ValueError: If the file is not an intact model, or needs a module that is not trusted.

    Example:
        >>> import pathlib, tempfile
        >>> import pandas as pd
        >>> from iidlp import study
        >>> spec = {"behaviour": "multinomial_logit", "inference": "maximum_likelihood"}
        >>> spec["options"] = {"bus": {"cost": "fare"}, "walk": {"cost": 0}}
        >>> answers = pd.DataFrame({"fare": 1, "answer": ["bus", "walk", "walk", "walk"] * 100})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "model.npz")
        ...     study.fit(spec, answers, held_out=0).model.save(path)
        ...     study.load_model(path).model.behaviour.parameters
        ('cost',)
    """
    return from_arrays(files.read_arrays(Path(path).expanduser()), str(path), trust)


def from_arrays(arrays: dict[str, Any], name: str, trust: plugins.Trust = ()) -> FittedModel:
    """The model in the arrays of its file, which is called `name` in errors."""
    text = str(arrays.pop("record", ""))
    try:
        if (version := msgspec.json.decode(text, type=_Version).model_format) > FORMAT:
            raise ValueError(f"{name} has format {version}, which needs a newer iidlp")
        record = msgspec.json.decode(text, type=_Record)
        parts = jax.device_put(traverse_util.unflatten_dict(arrays, sep=_SEPARATOR))
        scaling, weights, latents = (parts[part] for part in ("scaling", "weights", "latents"))
    except (msgspec.MsgspecError, KeyError, TypeError) as error:
        raise ValueError(f"{name} is not a saved iidlp model") from error
    plugins.require_trusted(record.spec.behaviour, trust, name)
    model = modelling.build_model(record.spec)
    if model.behaviour.parameters != record.parameters:
        raise ValueError(
            f"{name} has the parameters {record.parameters}, but {record.spec.behaviour} now has "
            f"{model.behaviour.parameters}"
        )
    hierarchy = Linearised(hierarchy_of(model)) if "change" in weights else hierarchy_of(model)
    scaling = Scaling(model.behaviour, **{"units": {}, "priors": {}} | scaling)
    population = Surfaces(weights, scaling, hierarchy)
    posterior: Surfaces | Individuals = population
    if model.individual:
        posterior = Individuals(population, parts["spread"], parts["mixing"])
    return FittedModel(record.spec, record.encoding, Fit(posterior, latents=latents))
