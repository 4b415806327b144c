"""Shares of preference among new products, under a fitted logit."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

from iidlp.inference.predictive import require_level
from iidlp.models.behaviours import logit
from iidlp.models.behaviours.catalogue import LOGIT, WTP_LOGIT
from iidlp.study.arrays import Floats
from iidlp.study.data import encoding, layouts
from iidlp.study.data.spec import NONE, Spec
from iidlp.study.data.tables.columns import Table
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import summaries
from iidlp.study.estimation.predictions import median_and_interval
from iidlp.study.estimation.spec_fit import SpecFit

MOST_PRODUCTS = 10_000
_PRODUCT, _MARKET = "product", "market"
_DRAWS = 250  # of the population
_CELLS = 2**23  # utilities that are held at once


def shares(
    fitted: SpecFit, products: Source, people: Source | None, none: bool, level: float
) -> pd.DataFrame:
    """See `FittedModel.shares`."""
    require_level(level)
    spec = fitted.spec
    if spec.behaviour not in (LOGIT, WTP_LOGIT):
        raise ValueError("shares are for a logit over attributes: use predict")
    if spec.context and people is None:
        raise ValueError("the model has covariates, so give the people who make up the market")
    contexts: Floats = np.zeros((1, 1), np.float32)
    if people is not None and spec.context:
        contexts = encoding.encode(fitted.encoding, layouts.read_table(spec, people, "people"))
    table = layouts.read_table(spec, products, "products", _PRODUCT, _MARKET, *spec.coefficients())
    if len(table) > MOST_PRODUCTS:
        raise ValueError(f"{table.source} has more than {MOST_PRODUCTS:,} rows, which is the limit")
    numbers, markets = _numbers(fitted, table), np.zeros(len(table), int)
    names = table[_PRODUCT].texts() if _PRODUCT in table else np.arange(len(table)) + 1
    frame = pd.DataFrame({_PRODUCT: names}, dtype="str")
    if _MARKET in table:
        frame.insert(0, _MARKET, table[_MARKET].identifiers().astype(str))
        markets = pd.factorize(table[_MARKET].labels())[0]
    if none and spec.has_none:
        firsts = np.unique(markets, return_index=True)[1]
        declining = np.array(fitted.table_format.attributes) == NONE
        numbers = np.vstack([numbers, np.tile(declining, (len(firsts), 1))])
        frame = pd.concat([frame, frame.iloc[firsts].assign(**{_PRODUCT: NONE})], ignore_index=True)
        markets = np.r_[markets, markets[firsts]]
    sample = next(summaries.simulated_people(fitted, summaries.sample_of(contexts), _DRAWS))
    utilities = np.stack(list(logit.utilities(fitted.model.behaviour, sample).values()), 1)
    draws = np.zeros((len(utilities), len(markets)))
    for rows in pd.Series(markets).groupby(markets).indices.values():
        step = max(_CELLS // (len(rows) * utilities.shape[2]), 1)
        for start in range(0, len(draws), step):
            own = numbers[rows].astype(np.float32) @ utilities[start : start + step]
            draws[start : start + step, rows] = special.softmax(own, 1).mean(2)
    _, lower, upper = median_and_interval(draws, level)
    frame = frame.assign(share=draws.mean(0), lower=lower, upper=upper)
    return frame.iloc[np.argsort(markets, kind="stable")].reset_index(drop=True)


def _numbers(fitted: SpecFit, table: Table) -> Floats:
    """[R, P]. An option's constant is zero for a product that does not give it."""
    table_format, parts, every = fitted.table_format, [], np.ones(len(table), bool)
    for name in table_format.places:
        if attribute := table_format.levelled.get(name):
            # Under its own name a number is a value. Under the data's header it may be a code.
            header = name if name in table else attribute.given.column or name
            coded = bool(attribute.given.codes and header == attribute.given.column != name)
            parts.append(attribute.read(table[header], every, any_number=not coded))
            if attribute.numeric and abs(parts[-1]).max() > abs(attribute.features).max() + 1e-9:
                warnings.warn(
                    f"some product's {name} lies beyond the levels that were asked", stacklevel=4
                )
        elif name not in table and _is_constant(fitted.spec, name):
            parts.append(np.zeros(len(table)))
        else:
            parts.append(table[name].numbers())
    return np.column_stack(parts)


def _is_constant(spec: Spec, name: str) -> bool:
    return not any(isinstance(one.attributes.get(name, [0])[0], str) for one in spec.listed())
