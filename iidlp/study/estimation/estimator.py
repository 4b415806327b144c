"""Fitting a spec's model to answers: roughly, or until all that is reported can be trusted."""

import dataclasses
from collections.abc import Iterator

import msgspec
import numpy as np
from flax import struct
from tqdm import tqdm

from iidlp.base.types import Key, Scalar
from iidlp.inference import fitting
from iidlp.inference.base import Fit, FitInfo
from iidlp.inference.diagnostics import LEAST_SAMPLE_SIZE, MOST_R_HAT
from iidlp.inference.mcmc.bayes import Bayes
from iidlp.inference.newton.likelihood import Likelihood
from iidlp.inference.newton.newton import Newton, NewtonFit
from iidlp.population.base import Examples, Prior
from iidlp.population.hierarchical import Hierarchical, HierarchicalPopulation
from iidlp.population.model import Model
from iidlp.population.pilot import Pilot
from iidlp.population.scaling import FARTHEST
from iidlp.study.arrays import Flags, Floats
from iidlp.study.data import encoding as encodings
from iidlp.study.data.answers import Answers
from iidlp.study.data.spec import MOST_EFFORT
from iidlp.study.estimation import summaries
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.estimation.spec_fit import SpecModel
from iidlp.study.estimation.summaries import Summary
from iidlp.study.estimation.verdict import Verdict

MOST_SAMPLED = 30_000
"""With more answers than this, `inference = "auto"` means `Newton`."""
_MOST_NAMED = 6  # coefficients, in a verdict
_IDENTIFY = (
    "Fix or drop what is redundant, such as one option's constant, use no network form, "
    'or set inference = "auto"'
)
_ROUGH_R_HAT = 1.1  # enough for predictions, which average over the draws


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator(SpecModel):
    """Fits from scratch, so that a result depends on the key and the answers alone.

    Attributes:
        pilot: An earlier fit, as the prior.
        growing: Whether the answers will be fitted again with more, in the same compiled program.
    """

    pilot: Pilot | None = None
    growing: bool = False

    def checked(self, key: Key, answers: Answers, people: Floats) -> tuple[FittedModel, Summary]:
        """Refines a fit until every reported quantity passes, or the spec's effort is spent.

        The quantities are those of the population whose contexts are `people` [N, F].
        """
        learner, summary = self._learner(answers), None
        with tqdm(desc="Fitting", unit=" rounds", leave=False, disable=None) as progress:
            for fit, info in self._refinements(key, learner, answers):
                fitted, summary = self._fitted(learner, fit, info), None
                if info.computed:
                    summary = summaries.summarise(fitted, people)
                    fitted = self._fitted(learner, fit, info, summary)
                    if summary.unmixed.empty:  # More work would not make it more credible.
                        break
                progress.set_postfix(_worst(fitted.verdict), refresh=False)
                progress.update()
        summary = summary or summaries.summarise(fitted, people)
        (fitted := self._fitted(learner, fit, info, summary)).warn_if_unreliable()
        return fitted, summary

    def rough(self, key: Key, answers: Answers, ignored: Flags) -> FittedModel:
        """A fit for predictions that are not shown as intervals, to the rows not `ignored` [R].

        Those stay in the buffer, so that its shape recurs.
        """
        learner = self._learner(answers)
        answers = dataclasses.replace(answers, answers=np.where(ignored, np.nan, answers.answers))
        for fit, info in self._refinements(key, learner, answers):  # noqa: B007
            if info.sampling and info.sampling.r_hat < _ROUGH_R_HAT:
                info = info.replace(sampling=info.sampling.replace(reliable=np.True_))
            if info.computed:
                break
        return self._fitted(learner, fit, info)

    def _learner(self, answers: Answers) -> Bayes | Newton:
        kind, effort = self.spec.inference, self.spec.effort
        # `Newton` takes each person's curvature at one context.
        varying = kind != "sampling" and bool(self.model.individual) and answers.contexts_vary()
        if varying and kind == "maximum_likelihood":
            raise ValueError("a person's context varies, which maximum likelihood does not allow")
        if varying or kind == "sampling" or (kind == "auto" and len(answers) <= MOST_SAMPLED):
            return Bayes(pilot=self.pilot, max_attempts=effort * Bayes.max_attempts)
        return Newton(
            points=effort * Newton.points,
            max_steps=effort * Newton.max_steps,
            prior_weight=0.0 if kind == "maximum_likelihood" else 1.0,
            pilot=self.pilot,
        )

    def _refinements(
        self, key: Key, learner: Bayes | Newton, answers: Answers
    ) -> Iterator[tuple[Fit, FitInfo]]:
        history = answers.history(self.table_format, growing=self.growing)
        model = self.model.with_prior(_Reaching(self.prior, self._farthest(answers)))
        return fitting.refinements(key, model, learner.sized_for(model, history), history)

    def _farthest(self, answers: Answers) -> Scalar:
        """How many standard deviations the tail of a skewed covariate reaches, if more than six."""
        reaches = [FARTHEST]
        for covariate, place in zip(self.encoding, encodings.places(self.encoding), strict=True):
            if isinstance(covariate, encodings.Number) and covariate.transformed:
                scores = answers.contexts[:, place.start].astype(float)
                reaches.append(abs(scores - scores.mean()).max() / (scores.std() or 1))
        return np.float32(max(reaches))  # type: ignore[return-value]

    def _fitted(
        self, learner: Bayes | Newton, fit: Fit, info: FitInfo, summary: Summary | None = None
    ) -> FittedModel:
        verdict = self._verdict(learner, info, summary)
        if unknown := self._unidentified(fit):
            failure = f"the answers do not identify {', '.join(unknown[:_MOST_NAMED])}"
            verdict = msgspec.structs.replace(verdict, failures=(failure,), advice=_IDENTIFY)
        return FittedModel(self.spec, self.encoding, self.prior, fit, verdict)

    def _unidentified(self, fit: Fit) -> list[str]:
        """The coefficients along which a maximised likelihood is flat."""
        likelihood = likelihood_of(fit)
        covariates = [one.name for one in self.encoding for _ in range(one.width)]
        names = [
            f"the {limit.kind} of {limit.parameter}"
            + ("" if limit.feature is None else f" in {covariates[limit.feature]}")
            for limit in (likelihood.limits if likelihood else ())
            if limit.side is None
        ]
        return list(dict.fromkeys(names))

    def _verdict(
        self, learner: Bayes | Newton, info: FitInfo, summary: Summary | None = None
    ) -> Verdict:
        failures, effort = fitting.failures(info), self.spec.effort
        if summary and not summary.unmixed.empty:
            failures.append(_unmixed(summary))
        verdict = Verdict("newton", effort, tuple(failures), _advice(info, effort) * bool(failures))
        if self.spec.inference == "maximum_likelihood":
            return msgspec.structs.replace(verdict, inference="maximum_likelihood")
        if not (isinstance(learner, Bayes) and (chains := info.sampling)):
            return verdict
        rows = np.array([[chains.r_hat, chains.bulk_ess, chains.tail_ess]], float)
        if summary and summary.diagnostics is not None:
            rows = np.vstack([rows, summary.diagnostics[["r_hat", "bulk_ess", "tail_ess"]]])
        r_hat, (bulk, tail) = np.fmax.reduce(rows[:, 0]), np.fmin.reduce(rows[:, 1:])
        return msgspec.structs.replace(
            verdict,
            inference="sampling",
            chains=learner.chains,
            r_hat=round(float(r_hat), 4) if np.isfinite(r_hat) else None,
            bulk_ess=int(np.nan_to_num(bulk)),
            tail_ess=int(np.nan_to_num(tail)),
            divergence=round(float(chains.divergence), 4),
        )


def likelihood_of(fit: Fit) -> Likelihood | None:
    """The results of maximum likelihood, if the fit is one."""
    return fit.likelihood if isinstance(fit, NewtonFit) else None


class _Reaching(struct.PyTreeNode, Prior):
    """The default prior, under which a feature counts up to `farthest` standard deviations."""

    settings: Hierarchical
    farthest: Scalar

    def population(self, model: Model, examples: Examples) -> HierarchicalPopulation:
        population = self.settings.population(model, examples)
        return population.replace(scaling=population.scaling.replace(farthest=self.farthest))


def _worst(verdict: Verdict | None) -> dict[str, str | float]:
    facts = verdict.facts() if verdict else {}
    return {name: facts[name] for name in ("r_hat", "bulk_ess", "tail_ess") if name in facts}


def _unmixed(summary: Summary) -> str:
    worst = summary.unmixed.iloc[0]
    return (
        f"{len(summary.unmixed)} of {summary.draws.shape[1]} reported quantities miss R-hat < "
        f"{MOST_R_HAT} or an effective sample size > {LEAST_SAMPLE_SIZE} (the worst is "
        f"{', '.join(worst.name)}: {worst['r_hat']:.3f} and "
        f"{min(worst['bulk_ess'], worst['tail_ess']):.0f})"
    )


def _advice(info: FitInfo, effort: int) -> str:
    if info.credible is not None and not info.credible:
        return "Check the behaviour, the options' labels and each parameter's sign and prior"
    simpler = (
        'give the parameters that the answers say little of a prior, or make them "shared", or '
        "set correlated = false"
    )
    if effort == MOST_EFFORT:
        return f"In the spec, {simpler}"
    more = min(4 * effort, MOST_EFFORT)
    return f"Fit or refit with --effort={more} (effort={more} in Python), or in the spec {simpler}"
