"""Searches among attributes' levels, against every question that the levels make."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special

from iidlp.design import conjoint
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.question_space import QuestionSpace
from iidlp.study.data.spec import load_spec

SPEC = {
    "behaviour": "multinomial_logit",
    "options": 2,
    "none": True,
    "attributes": {
        "brand": ["a", "b", "c"],
        "size": {"levels": ["small", "large"], "better": "higher"},
        "price": [3, 1, 2],
    },
    "forbidden": [{"brand": ["a", "b"], "size": "large", "price": 1}],
}
PRICES = [3, 1, 2]
NOTHING = np.full((16, 2, 3), -1, np.int32)
DRAWS = np.array([[0.5, -1, 1, -1, 0.5]]).T + np.random.default_rng(0).normal(size=(5, 256))


def is_allowed(question):
    if any(brand < 2 and size == 1 and PRICES[price] == 1 for brand, size, price in question):
        return False
    return not any(
        one[0] == other[0] and one[1] >= other[1] and PRICES[one[2]] <= PRICES[other[2]]
        for one, other in itertools.permutations(question)
    )


def design_of(question):
    rows = [[brand == 1, brand == 2, size, PRICES[price] - 2, 0] for brand, size, price in question]
    return np.array([*rows, [0, 0, 0, 0, 1]], float)


PROFILES = itertools.product(range(3), range(2), range(3))
ALLOWED = list(filter(is_allowed, itertools.combinations(PROFILES, 2)))


@pytest.fixture(scope="module")
def profiles():
    return QuestionSpace.of(TableFormat.of(load_spec(SPEC), None)).profiles


def test_random_questions_are_exactly_those_allowed(profiles):
    found = conjoint.random_questions(jax.random.key(0), profiles, NOTHING, 2048)
    assert found.allowed.all()
    assert {tuple(sorted(map(tuple, one))) for one in found.levels.tolist()} == set(ALLOWED)


def fall_in_variance(question):
    """Of the attributes' part-worths about their means, and of the constant at its small weight."""
    chances = special.softmax(design_of(question) @ DRAWS, 0)
    moves = chances @ DRAWS.T / chances.sum(1, keepdims=True) - DRAWS.mean(1)
    each = [
        np.var([0, b, c]) + np.var([0, s]) + np.var(PRICES) * p**2 + 0.04 * n**2
        for b, c, s, p, n in moves
    ]
    return chances.mean(1) @ each


def test_an_adaptive_question_is_among_the_best_and_is_not_asked_again(profiles):
    good, asked = np.quantile(list(map(fall_in_variance, ALLOWED)), 0.85), NOTHING.copy()
    for number in range(6):
        made = conjoint.adaptive_question(jax.random.key(number), profiles, DRAWS, asked)
        question = made.found.levels.tolist()
        assert is_allowed(question)
        assert sorted(question) not in map(sorted, asked.tolist())
        assert made.found.score == pytest.approx(fall_in_variance(question), rel=1e-2)
        assert made.found.score > good
        asked[number] = question[::-1]
    np.testing.assert_allclose(made.remaining.mean(1), DRAWS.mean(1), atol=1e-4)
    assert np.trace(np.cov(made.remaining)) < np.trace(np.cov(DRAWS)) - 0.1


def test_no_question_is_allowed_once_all_have_been_asked(profiles):
    found = conjoint.random_questions(jax.random.key(0), profiles, np.array(ALLOWED), 8)
    assert not found.allowed.any()


@pytest.mark.parametrize("criterion", ["A", "D"])
def test_a_fixed_design_beats_the_best_of_many_random_ones(profiles, criterion):
    draws = DRAWS[:, :64]

    def information(question):
        design = design_of(question)
        chances = special.softmax(design @ draws, 0).T
        covariances = chances[:, None] * np.eye(3) - chances[:, None] * chances[..., None]
        return design.T @ covariances @ design

    def efficiency(total):
        precisions = np.linalg.inv(np.cov(draws, bias=True)) + total
        if criterion == "D":
            return np.linalg.slogdet(precisions)[1].mean()
        weights = np.diag([2 / 9, 2 / 9, 1 / 4, 2 / 3, 0.04])
        weights[0, 1] = weights[1, 0] = -1 / 9
        return -np.sum(weights * np.linalg.inv(precisions).mean(0))

    found = conjoint.efficient_questions(jax.random.key(0), profiles, draws, 6, criterion)
    each, random = np.array(list(map(information, ALLOWED))), np.random.default_rng(0)
    rivals = [efficiency(random.choice(each, 6, replace=False).sum(0)) for _ in range(1000)]
    assert all(map(is_allowed, found.levels.tolist()))
    assert efficiency(sum(map(information, found.levels.tolist()))) > max(rivals)
