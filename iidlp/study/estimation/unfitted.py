"""A spec's model before any answer."""

import numpy as np
import pandas as pd

from iidlp.base import compiling
from iidlp.base.types import Key
from iidlp.inference.base import Fit
from iidlp.population.base import Examples
from iidlp.population.model import Model
from iidlp.study.arrays import Floats
from iidlp.study.data import encoding
from iidlp.study.data.spec import Spec
from iidlp.study.data.spec_model import default_prior
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.columns import Table
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.estimation.spec_fit import SpecModel, prior_draws

EXAMPLES = 64
"""How many random questions a prior takes its units from, where it is given none."""
_PRIOR_DRAWS = 512
_IMAGINED = 1000  # people, enough to share each of the most levels that a category may have


def from_priors(key: Key, spec: Spec, people: Table, designs: Floats) -> FittedModel:
    """Draws from the prior, in the units of these people and designs [D, V]."""
    start = SpecModel(spec, encoding.of_spec(spec, people), default_prior(spec))
    contexts = encoding.encode(start.encoding, people)
    examples = Examples.given(contexts, start.table_format.shape(designs))
    return FittedModel(spec, start.encoding, start.prior, _prior_draws(key, start.model, examples))


@compiling.jit
def _prior_draws(key: Key, model: Model, examples: Examples) -> Fit:
    return Fit(prior_draws(key, model.prior.population(model, examples), _PRIOR_DRAWS))


def imagined_people(spec: Spec) -> Table:
    """People spread evenly over the choices and ranges that the spec's survey gives."""
    random, columns = np.random.default_rng(0), {"imagined person": np.arange(_IMAGINED)}
    for name in spec.context:
        asked = spec.survey.asking_for(name)
        if not (asked.choices or asked.range):
            raise ValueError(
                f"nothing says what values {name!r} takes: give a table of people, or its choices "
                "or range under [survey.context]"
            )
        values = np.linspace(*asked.range, _IMAGINED) if asked.range else asked.choices
        columns[name] = random.permutation(np.resize(np.array(values, object), _IMAGINED))
    return table_files.read(pd.DataFrame(columns), "the spec's survey.context", [], ".")
