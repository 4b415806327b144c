"""The settings of the built-in methods, from the fields of a configuration.

Each field is passed by name, so that a change to a learner or a criterion stops here and reaches
no flag or stored run.
"""

from iidlp.design.criteria import InformationGain, PredictiveGain
from iidlp.inference.mcmc.bayes import Bayes
from iidlp.inference.weight_space.laplace import Laplace
from iidlp.inference.weight_space.maximum_likelihood import MaximumLikelihood
from iidlp.inference.weight_space.variational import Variational
from iidlp.paper.alternation import Alternation
from iidlp.paper.recipes import Recipe
from iidlp.sweep.config import Config


def build_recipe(config: Config) -> Recipe:
    """The learners, criteria and prior scales that `config` describes."""
    return Recipe(
        bayes=Bayes(
            chains=config.bayes.chains,
            draws=config.bayes.draws,
            leapfrog_steps=config.bayes.leapfrog_steps,
            warmup=config.bayes.warmup,
            max_r_hat=config.bayes.max_r_hat,
            max_attempts=config.bayes.max_attempts,
        ),
        epig=PredictiveGain(targets=config.epig.targets, draws=config.epig.draws),
        mle=MaximumLikelihood(
            learning_rate=config.mle.learning_rate,
            batch_size=config.mle.batch_size,
            max_epochs=config.mle.max_epochs,
            patience=config.mle.patience,
            restarts=config.mle.restarts,
            validation_fraction=config.mle.validation_fraction,
            cross_validate=config.mle.cross_validate,
        ),
        variational=Variational(
            learning_rate=config.variational.learning_rate,
            batch_size=config.variational.batch_size,
            max_epochs=config.variational.max_epochs,
            patience=config.variational.patience,
            draws=config.variational.draws,
            start_scale=config.variational.start_scale,
            start_ratio=config.variational.start_ratio,
            kl_weight=config.variational.kl_weight,
            average_kl=config.variational.average_kl,
            warm_start=config.variational.warm_start,
        ),
        laplace=Laplace(
            max_steps=config.laplace.max_steps,
            tolerance=config.laplace.tolerance,
            diagonal=config.laplace.diagonal,
        ),
        eig=InformationGain(
            estimator=config.eig.estimator,
            draws=config.eig.draws,
            inner_draws=config.eig.inner_draws,
        ),
        alternation=Alternation(
            max_rounds=config.alternation.max_rounds,
            stop=config.alternation.stop,
            threshold=config.alternation.threshold,
            gain_weight=config.alternation.gain_weight,
            step_draws=config.alternation.step_draws,
            draws=config.alternation.draws,
            joint=config.alternation.joint,
        ),
        random_prior_scale=config.random_prior_scale,
        learnt_prior_scale=config.learnt_prior_scale,
        laplace_prior_scale=config.laplace_prior_scale,
        fixed_opening=config.fixed_opening,
    )
