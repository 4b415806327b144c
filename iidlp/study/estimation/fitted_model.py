"""A fitted model: what it predicts for new people, and its file."""

import warnings
from pathlib import Path

import pandas as pd

from iidlp.host import files, plugins
from iidlp.study.arrays import Floats
from iidlp.study.data import layouts
from iidlp.study.data.encoding import encode
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import model_file, predictions, shares
from iidlp.study.estimation.spec_fit import SpecFit
from iidlp.study.estimation.verdict import require_reliable


class FittedModel(SpecFit):
    """A fitted choice model, which predicts for new respondents and holds nobody's answers.

    It comes from `fit`, `load_model` or `Study.refit`. Its `model` and `fit.posterior` work with
    the library's pure functions, on contexts from `encode`.

    Attributes:
        spec: The columns and the model.
        encoding: How each covariate becomes features.
        prior: The settings of the prior that it was fitted under.
        fit: The posterior of the population.
        verdict: Whether the fit passed its checks. A model of format 1 has None.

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

    def encode(self, people: Source) -> Floats:
        """The covariates of a table of N people, as the features [N, F] that `model` takes."""
        return encode(self.encoding, layouts.read_table(self.spec, people, "people"))

    def predict(
        self,
        people: Source | None = None,
        questions: Source | None = None,
        *,
        answers: Source | None = None,
        level: float = 0.9,
        seed: int = 0,
        allow_unreliable: bool = False,
    ) -> pd.DataFrame:
        """Each respondent's parameters with credible intervals, and their chance of each answer.

        A respondent's result depends on the seed and on their own data, and not on the other rows.

        Args:
            people: A row per respondent. If its rows hold designs too, each row is predicted. A
                model without covariates needs none: they are those in `answers`, or someone new.
            questions: Designs to put to everyone, or with a person column to those named.
            answers: Earlier answers, laid out as for `fit`, to infer each respondent's random
                effects from. Those of someone without answers come from the population.
            level: The probability that a credible interval holds, such as 0.9.
            seed: Seeds the posterior draws.
            allow_unreliable: Whether to predict from a fit that failed its checks.

        Returns:
            A row per respondent, or per respondent and design. Each parameter has its posterior
            median as `NAME`, with `NAME_lower` and `NAME_upper`. Given designs, each option has its
            probability as `p_OPTION`, or a numeric answer its mean as `expected_answer`.

        Raises:
            UnreliableFitError: If the fit failed its checks.
        """
        require_reliable(self.verdict, allow_unreliable)
        return predictions.predict(self, people, questions, answers, level, seed)

    def shares(
        self,
        products: Source,
        people: Source | None = None,
        *,
        none: bool = True,
        level: float = 0.9,
        allow_unreliable: bool = False,
    ) -> pd.DataFrame:
        """The share of people who would choose each of some products, under a logit.

        It averages over people's tastes, so that similar products take share from each other.

        Args:
            products: A row per product, with a column per attribute. A column `product` names
                them, and a column `market` parts them into sets that are offered apart.
            people: Those who make up the market, if the model has covariates.
            none: Whether people may choose nothing, if the spec has that option.
            level: The probability that a credible interval holds.
            allow_unreliable: Whether to predict from a fit that failed its checks.

        Returns:
            Each product's posterior mean `share`, with `lower` and `upper`.
        """
        require_reliable(self.verdict, allow_unreliable)
        return shares.shares(self, products, people, none, level)

    def save(self, path: str | Path) -> None:
        """Writes an `.npz` file for `load_model`, whole or not at all."""
        warn_if_unreachable(self.spec)
        with files.replacing(Path(path).expanduser()) as draft:
            draft.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the model's file."""
        return model_file.to_bytes(self)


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


def from_arrays(arrays: model_file.Arrays, name: str, trust: plugins.Trust = ()) -> FittedModel:
    """The model in the arrays of its file, which is called `name` in errors."""
    read = model_file.from_arrays(arrays, name, trust)
    return FittedModel(read.spec, read.encoding, read.prior, read.fit, read.verdict)
