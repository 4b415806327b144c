"""Simulated tables for every ready behaviour. The formulas are NumPy's, not the library's."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

LAPSE = 0.04


@dataclasses.dataclass(frozen=True)
class Case:
    """A spec, known parameters and random questions.

    A parameter's truth is its typical value, its slope in the covariate x and its random effect's
    standard deviation. The last two act on the logarithm of a parameter that is above zero.
    """

    fields: dict[str, object]
    truth: dict[str, tuple[float, float, float]]
    ranges: dict[str, tuple[float, float]]
    utilities: Callable[[pd.DataFrame], list[pd.Series | float]]

    @property
    def spec(self) -> dict[str, object]:
        """With the form that each parameter truly has."""
        shared = {name: "shared" for name, (_, *varies) in self.truth.items() if not any(varies)}
        common = {"person": "person", "context": ["x"], "lapse": True, "parameters": shared}
        return self.fields | common

    def questions(self, random: np.random.Generator, count: int) -> pd.DataFrame:
        """Each column is uniform on its range."""
        columns = {name: random.uniform(*ends, count) for name, ends in self.ranges.items()}
        return pd.DataFrame(columns).round(2)

    def table(self, seed: int, people: int, each: int) -> pd.DataFrame:
        """`each` answers by every person, beside their true parameters. x has mean 0 and sd 1."""
        random = np.random.default_rng(seed)
        x = random.normal(size=people)
        columns = {"person": np.arange(people), "x": (x - x.mean()) / x.std()}
        for name, (typical, slope, spread) in self.truth.items():
            shift = slope * columns["x"] + spread * random.normal(size=people)
            columns[name] = typical * np.exp(shift) if typical > 0 else typical + shift
        rows = self.questions(random, people * each).assign(
            **{name: values.repeat(each) for name, values in columns.items()}
        )
        chances = special.softmax(np.stack(np.broadcast_arrays(*self.utilities(rows)), 1), 1)
        chances = (1 - LAPSE) * chances + LAPSE / chances.shape[1]
        chosen = (chances.cumsum(1)[:, :-1] < random.random((len(rows), 1))).sum(1)
        return rows.assign(answer=np.array(list(self.fields["options"]))[chosen])

    def quantities(self) -> dict[tuple[str, str], float]:
        """The true value of each of the report's quantities that has a closed form."""
        values = {("lapse", "typical"): LAPSE}
        for name, (typical, slope, spread) in self.truth.items():
            values[name, "typical"] = typical
            if spread:
                values[name, "x: per unit"] = (
                    2 * typical * np.sinh(slope / 2) if typical > 0 else slope
                )
                values[name, "deviation sd of log" if typical > 0 else "deviation sd"] = spread
        return values


def _discounting(name: str, discount: Callable[[pd.Series], pd.Series]) -> Case:
    options = {"now": {"amount": "sooner"}, "later": {"amount": "later", "delay": "days"}}
    return Case(
        {"behaviour": name, "options": options},
        {"rate": (0.008, 0.5, 0.9), "sharpness": (0.25, 0, 0.4)},
        {"sooner": (10, 55), "later": (55, 80), "days": (5, 200)},
        lambda r: [r.sharpness * r.sooner, r.sharpness * r.later * discount(r.rate * r.days)],
    )


def _gamble(rows: pd.DataFrame) -> list[pd.Series | float]:
    """A gain or else a loss, against a sure amount."""
    weighting, aversion = rows.get("weighting", 1), rows.get("loss_aversion", 1)
    win, lose = (np.exp(-((-np.log(p)) ** weighting)) for p in (rows.chance, 1 - rows.chance))
    value = win * rows.gain**rows.curvature - aversion * lose * (-rows.loss) ** rows.curvature
    equivalent = np.sign(value) * abs(value / np.where(value < 0, aversion, 1)) ** (
        1 / rows.curvature
    )
    return [rows.sharpness * rows.sure, rows.sharpness * equivalent]


def _lottery(name: str, loss: float, **truth: tuple[float, float, float]) -> Case:
    risky = {"outcomes": ["gain", "loss"], "probabilities": ["chance"]}
    return Case(
        {"behaviour": name, "options": {"safe": {"outcomes": "sure"}, "risky": risky}},
        {"sharpness": (0.3, 0, 0), **truth},
        {"sure": (loss / 3, 30), "gain": (30, 100), "loss": (loss, 0), "chance": (0.05, 0.95)},
        _gamble,
    )


CASES = {
    "multinomial_logit": Case(
        {
            "behaviour": "multinomial_logit",
            "options": {mode: {"time": f"time_{mode}", "cost": f"cost_{mode}"} for mode in "abc"},
        },
        {"time": (-0.06, 0.015, 0.025), "cost": (-0.25, 0, 0.1)},
        {
            f"{a}_{m}": ends
            for m in "abc"
            for a, ends in {"time": (10, 90), "cost": (2, 20)}.items()
        },
        lambda r: [r.time * r[f"time_{m}"] + r.cost * r[f"cost_{m}"] for m in "abc"],
    ),
    "posted_price": Case(
        {"behaviour": "posted_price", "design": "price", "options": {"decline": {}, "buy": {}}},
        {"valuation": (20.0, 0.2, 0.35), "sharpness": (0.4, 0, 0)},
        {"price": (2, 50)},
        lambda r: [0.0, r.sharpness * (r.valuation - r.price)],
    ),
    "power_utility": _lottery("power_utility", -10, curvature=(0.7, 0.15, 0.25)),
    "prospect_theory": _lottery(
        "prospect_theory",
        -50,
        curvature=(0.85, 0, 0),
        weighting=(0.7, 0, 0),
        loss_aversion=(1.8, 0.2, 0.35),
    ),
    "hyperbolic_discounting": _discounting("hyperbolic_discounting", lambda wait: 1 / (1 + wait)),
    "exponential_discounting": _discounting("exponential_discounting", lambda wait: np.exp(-wait)),
}
