"""The code that only an accelerator takes, traced as for one and run on whatever is here."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

import iidlp
from iidlp.base import blocks, compiling, hardware
from iidlp.base.streams import Stream
from iidlp.inference.mcmc.densities import RowDensity
from iidlp.study.live import proposing
from tests.helpers import KEY

SHARP = iidlp.posted_price.fix(sharpness=2.0)


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with blocks.side_by_side(3):  # This keeps the traces from other tests.
        yield


def test_matrix_products_keep_full_precision_unless_the_user_chooses():
    def program():
        product = compiling.jit(lambda x: x @ x)
        return jax.jit(jax.grad(lambda x: product(x).sum())).lower(jnp.eye(3)).as_text()

    assert program().count("[HIGHEST, HIGHEST]") == program().count("dot_general") > 0
    with jax.default_matmul_precision("tensorfloat32"):
        assert "HIGHEST" not in program()


def test_a_sampler_s_gradient_has_no_loop_for_the_host_to_drive():
    random = np.random.default_rng(0)
    prices, bought = random.uniform(1, 9, 700), random.random(700) < 0.5
    history = iidlp.make_history(random.normal(size=(700, 2)), prices, bought).prefix(600)
    model = iidlp.Model(SHARP, iidlp.Structure(valuation="linear"))

    @jax.jit
    def prepare(history):
        target = iidlp.Target.of(model, history)
        latents = target.sample_prior(KEY, 1)[0]
        return RowDensity.of(target), latents, target.population.draw(latents)(history.context)

    @jax.jit
    def gradient(density, latents):
        people = density.people(latents, jnp.zeros((0, 0)))
        given = density.given(Stream.of(KEY), people, False, 1.0, None)
        return jax.grad(given, has_aux=True)(latents)

    density, latents, hidden = prepare(history)
    assert "while" not in str(gradient.trace(density, latents).jaxpr)
    odds = 2 * (np.asarray(hidden["valuation"], float) - prices) * np.where(bought, 1, -1)
    found = gradient(density, latents)[1].log_likelihood
    np.testing.assert_allclose(found, special.log_expit(odds[:600]).sum(), rtol=1e-4)


def test_known_people_are_drawn_within_a_budget(monkeypatch):
    monkeypatch.setattr(blocks, "ACCELERATOR_MEMORY", 3 * 2**24)
    model, contexts = iidlp.Model(SHARP), jnp.zeros((4000, 2))
    weights = iidlp.MeanField.around(model.init(KEY, contexts[:1]), 0.1)
    posterior = iidlp.Individuals(weights, {"valuation": 1.0})
    history = iidlp.make_history(contexts, jnp.ones(4000), jnp.ones(4000, int))

    def draw(contexts, history):
        return iidlp.draw_people(KEY, model, posterior, contexts, history.person, history, 256)

    use = jax.jit(draw).lower(contexts, history).compile().memory_analysis()
    # One layer's units for everyone at once would take 4000 * 256 * 16 * 4 bytes for each row.
    assert use.temp_size_in_bytes < 2**25


def test_a_study_computes_on_the_cpu(tmp_path, monkeypatch):
    places = []

    def propose(*_):
        places.append(hardware.on_cpu())
        return proposing.Proposal([], None)

    monkeypatch.setattr(proposing, "propose", propose)
    live = iidlp.study.Study.create(
        tmp_path / "study.db",
        spec={"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]},
        people=pd.DataFrame({"person": ["ann"]}),
        questions=pd.DataFrame({"price": [5, 10, 20]}),
    )
    live.ask("ann")
    assert (places, hardware.on_cpu()) == ([True], False)
