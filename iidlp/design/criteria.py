"""The scores that methods give to candidates."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Hidden, Key, Tree
from iidlp.design.base import Criterion
from iidlp.design.period import Period
from iidlp.inference.base import Feature
from iidlp.information import enumerated, estimate, nested, nuisance
from iidlp.information.bounds.both_sides import eig_bounds
from iidlp.information.bounds.marginal import marginal_eig
from iidlp.information.estimate import Estimate
from iidlp.information.own import own_bytes, own_eig
from iidlp.information.predictive_gain import epig, joint_epig
from iidlp.models import answers
from iidlp.models.history import History

ESTIMATORS = ("summed", "per_person", "shared", "nested", "bounded", "marginal")
_FOR_CELLS = 4


class InformationGain(Criterion):
    """The expected information gain (EIG) about the model's unknowns (Lindley, 1956).

    Attributes:
        estimator: `summed` adds each person's own EIG and `per_person` keeps them apart; both
            need enumerable answers. `shared` is the lower bound of `shared_nested_eig`, and
            `nested` is Eq. (5) as written; both estimate the joint EIG, and can saturate.
            `bounded` is the lower bound of `eig_bounds`, and `marginal` is `marginal_eig`; both
            are joint too, do not saturate, take seconds, and need a model without random effects.
        draws: S for the enumerated forms, and I for the nested ones.
        inner_draws: J.

    >>> method = iidlp.Method(iidlp.Variational(), iidlp.InformationGain("shared", 500, 500))
    """

    estimator: str = static("summed")
    draws: int = static(1500)
    inner_draws: int = static(1500)

    def __post_init__(self) -> None:
        trees.require_counts(self, "draws", "inner_draws")
        if self.estimator not in ESTIMATORS:
            raise ValueError(f"unknown estimator {self.estimator!r}: choose from {ESTIMATORS}")

    @property
    def handles_padding(self) -> bool:
        """All but the estimators that draw the cohort themselves."""
        return self.estimator not in ("bounded", "marginal")

    @property
    def needs(self) -> Feature:
        """Draws that differ, and fresh ones for Eq. (5) and for a density."""
        fresh = self.estimator in ("nested", "bounded")
        return Feature.FRESH_DRAWS if fresh else Feature.UNCERTAINTY

    @property
    def enumerates(self) -> bool:
        """Whether the estimator lists each person's answers."""
        return self.estimator in ("summed", "per_person")

    def __call__(self, key: Key, period: Period) -> Estimate:
        """The EIG of each candidate."""
        behaviour, candidates, draw = period.behaviour, period.candidates, period.draw.for_scoring()
        if self.estimator in ("bounded", "marginal"):
            if period.model.individual:
                raise ValueError(f"the {self.estimator} estimator cannot use random effects")
            given = key, period.model, period.fit.posterior, period.contexts, candidates
            return eig_bounds(*given).lower if self.estimator == "bounded" else marginal_eig(*given)
        if self.estimator == "nested":
            return nested.nested_eig(
                key, behaviour, draw, candidates, outer=self.draws, inner=self.inner_draws
            )
        if self.estimator == "shared":
            draw_key, answer_key = jax.random.split(key)
            total = self.draws + self.inner_draws
            draws = draw(draw_key, total)
            cut = max(1, trees.length(draws, "draws") * self.draws // total)
            outer, inner = trees.take(draws, slice(cut)), trees.take(draws, slice(cut, None))
            return nested.shared_nested_eig(answer_key, behaviour, outer, inner, candidates).lower
        eig = enumerated.summed_eig if self.estimator == "summed" else enumerated.per_person_eig
        return eig(behaviour, draw(key, self.draws), candidates)


class PredictiveGain(Criterion):
    """What each person's answer would reveal about the answers that matter.

    This is the expected predictive information gain (EPIG) of Bickford Smith et al. (2023).

    Attributes:
        contexts: The population that matters [M, F]. By default, everyone seen so far.
        designs: The designs whose answers matter [D', ...]. By default, the period's candidates.
        targets: How many pairs of one of those people and one of those designs to average over.
        draws: The most posterior draws to use.
        jointly: How many target answers to predict together. At 1 the gain is the EPIG, which is
            best if few answers are to follow. A larger number gives less credit for what any few
            answers would settle, and suits a study with about so many still to come. It applies
            if answers can be enumerated and the model has no random effects.

    >>> about_low_prices = iidlp.PredictiveGain(designs=jnp.linspace(5.0, 10.0, 6))
    """

    contexts: Array | None = None
    designs: Design | None = None
    targets: int = static(256)
    draws: int = static(512)
    jointly: int = static(1)

    needs = Feature.UNCERTAINTY
    handles_padding = takes_shortlist = True

    def __post_init__(self) -> None:
        trees.require_counts(self, "targets", "draws", "jointly")

    def without_candidates(self, history: History) -> Criterion:
        """With no contexts or designs to say which answers matter, the parameters do."""
        if self.designs is None and not history.context.shape[1]:
            return OwnInformation(self.draws)
        return self

    def __call__(self, key: Key, period: Period) -> Array:
        """Scores [D, N]."""
        draw_key, answer_key, pair_key = jax.random.split(key, 3)
        targets = min(self.targets, period.most_draws or self.targets)
        people, place = len(period.contexts), jnp.arange(targets)
        if self.contexts is None:
            order, count = period.history.answered()
            population = jnp.concatenate([period.contexts, period.history.context[order]])
            real = period.true_sizes.people
            rows = (place / targets * (real + count)).astype(int)
            contexts = population[jnp.where(rows < real, rows, rows - real + people)]
        else:
            population, size = trees.as_float(self.contexts), jnp.asarray(len(self.contexts))
            contexts = population[(place / targets * size).astype(int)]
        if self.designs is None:
            designs = period.repeated_given(targets)
        else:
            designs = estimate.repeated(self.designs, targets)
        designs = trees.take(designs, jax.random.permutation(pair_key, targets))
        draws = period.draw.joined_by(contexts)(draw_key, self.draws)
        own, others = (
            trees.take(draws, (slice(None), part)) for part in (slice(people), slice(people, None))
        )
        given = answer_key, period.behaviour, own, period.candidates, others, designs
        listed = answers.count_for(period.behaviour, trees.take(designs, 0))
        # Random effects correlate by chance over the draws, and a joint gain would credit that.
        if self.jointly > 1 and listed and not period.model.individual:
            return joint_epig(*given, self.jointly)
        return epig(*given)


class OwnInformation(Criterion):
    """Each person's own expected information gain, for any kind of answer.

    With random effects it is mostly about the person's own parameters, as in adaptive design
    optimisation (Cavagnaro et al., 2010).

    Attributes:
        draws: The most posterior draws to use.
        about: What the gain is about, with the rest as nuisance: some parameters' names, or a
            function from one person's parameters to a few numbers. By default, all of them.

    >>> method = iidlp.Method(iidlp.Bayes(), iidlp.OwnInformation(), iidlp.best_per_person)
    >>> about_the_valuation = iidlp.OwnInformation(about=["valuation"])
    """

    draws: int = static(512)
    about: Sequence[str] | Callable[[Hidden], Tree] | None = static(None)

    needs = Feature.UNCERTAINTY
    handles_padding = True

    def __post_init__(self) -> None:
        trees.require_counts(self, "draws")
        if self.about is not None and not callable(self.about):
            names = (self.about,) if isinstance(self.about, str) else tuple(self.about)
            if not names:
                raise ValueError("about must name at least one parameter")
            object.__setattr__(self, "about", names)

    def __call__(self, key: Key, period: Period) -> Array:
        """Scores [D, N]."""
        draw_key, answer_key = jax.random.split(key)
        if self.about is not None and period.most_draws:  # Each cell needs draws of its own.
            period = period.replace(most_draws=_FOR_CELLS * period.most_draws)
        draws, people = estimate.by_person(period.draw(draw_key, self.draws)), len(period.contexts)
        item_bytes = own_bytes(period.behaviour, draws, period.history.design)
        if self.about is not None:
            of_interest = nuisance.quantity(period.behaviour, self.about)
            draws = jax.vmap(lambda own: nuisance.in_cells(own, of_interest))(draws)

        def gain(person: tuple[Hidden, Design]) -> Array:
            if self.about is not None:
                return nuisance.eig_about(answer_key, period.behaviour, *person)
            return own_eig(answer_key, period.behaviour, *person).value

        def score(design: Design) -> Array:
            cohort = draws, estimate.for_each_person(design, people)
            return blocks.map_blocks(gain, cohort, item_bytes, None)

        return blocks.map_blocks(score, period.candidates, people * item_bytes, None)


class RandomScores(Criterion):
    """Independent uniform scores, so that the best candidate is a random one.

    Attributes:
        per_person: Whether the scores are [D, N] instead of [D].
    """

    per_person: bool = static(False)

    handles_padding = True

    def __call__(self, key: Key, period: Period) -> Array:
        """Scores [D] or [D, N]."""
        count, people = period.candidate_count, len(period.contexts)
        if not self.per_person:
            return jax.random.uniform(key, (count,))
        # A longer run of numbers starts as a shorter one does, so padding changes none of these.
        places = jnp.arange(count)[:, None] * period.true_sizes.people + jnp.arange(people)
        return jax.random.uniform(key, (count * people,))[places]


own_information = OwnInformation()
random_scores, random_scores_per_person = RandomScores(), RandomScores(per_person=True)
