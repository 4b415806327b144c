import json
from pathlib import Path

import pytest

import iidlp
from iidlp.cli import configuration
from iidlp.cli.main import main
from iidlp.sweep.config import DEFAULTS, Config, meanings
from iidlp.sweep.recipe import build_recipe

LEAVES_A_MARK = "open('ran', 'w').close()"


@pytest.fixture(autouse=True)
def _folder_with_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("theirs.py").write_text(LEAVES_A_MARK)


@pytest.mark.parametrize(
    ("name", "recipe", "folder"),
    [("default", iidlp.Recipe(), "87089c21"), ("published", iidlp.published_recipe(), "911d5ce4")],
)
def test_a_packaged_configuration_keeps_its_recipe_and_its_folder(name, recipe, folder):
    fields, axes = configuration.resolve(name, {}, [])
    assert build_recipe(Config.of(fields)) == recipe
    assert configuration.default_folder(name, fields, axes) == Path("runs", f"{name}-{folder}")


def test_every_field_of_a_method_reaches_the_recipe():
    texts = {"eig.estimator": "nested", "alternation.stop": "rise"}
    sections = "bayes.", "epig.", "mle.", "variational.", "laplace", "eig.", "alternation."
    names = [name for name in DEFAULTS if name.startswith((*sections, "random", "learnt", "fixed"))]
    recipes = [build_recipe(Config())]
    for name in names:
        old = DEFAULTS[name]
        new = texts.get(name) or {bool: not old, int: old + 1, float: old + 0.125}[type(old)]
        recipe = build_recipe(Config.of({name: new}))
        assert recipe not in recipes, name
        recipes.append(recipe)
    assert len(names) >= 42


def test_the_help_and_the_manual_explain_every_field():
    assert all(meanings()[name] for name in DEFAULTS)
    page = (Path(__file__).parents[2] / "docs/launcher.md").read_text("utf-8")
    listed = {name.partition(".")[0] + ".*" * ("." in name) for name in DEFAULTS}
    assert [name for name in listed if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    "stored",
    [
        {"methods": ["Random", "theirs:x"]},
        {"methods": "Random, theirs:x"},
        {"settings": ["theirs:x"]},
        {"behaviour": "theirs:x"},
        {"network": "theirs:x"},
        {"model": "theirs:x"},
        {"evaluator": "theirs:x"},
        {"metrics": ["theirs:x"]},
        {"methods": ["theirs:x"], "method.size": 2},
        {"sweep": {"behaviour": ["theirs:x"]}},
    ],
)
def test_a_stored_configuration_runs_no_code_unasked(stored, capsys):
    Path("config.json").write_text(json.dumps(stored))
    for more in ([], ["--trust=other"], ["--config.baseline=theirs", "--config.data=theirs:x"]):
        assert main(["run", "--config=config.json", *more]) == 1
        assert "pass --trust=theirs" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_a_module_that_the_command_names_or_trusts_is_run():
    Path("config.json").write_text('{"behaviour": "theirs:x"}')
    for overrides, sweeps in [({"network": "theirs:y"}, []), ({}, ["evaluator=mle,theirs:y"])]:
        assert configuration.resolve("config.json", overrides, sweeps)[0]["behaviour"] == "theirs:x"
    assert configuration.resolve("config.json", {"behaviour": "mean_variance"}, [])[0] == DEFAULTS
    Path("mine.py").write_text("def get_config(): return {'behaviour': 'theirs:x'}")
    assert configuration.resolve("mine.py", {}, [])[0]["behaviour"] == "theirs:x"
    main(["run", "--config=config.json", "--trust=other,theirs"])
    assert Path("ran").exists()


@pytest.mark.parametrize("name", ["config.JSON", "config.toml", "config.json.bak", "config"])
def test_only_a_py_file_is_run_as_python(name):
    Path(name).write_text(LEAVES_A_MARK)
    with pytest.raises(ValueError, match="nor a JSON object"):
        configuration.resolve(name, {}, [])
    assert not Path("ran").exists()
    Path(name).write_text('{"world": {"people": 7}}', encoding="utf-8-sig")
    assert configuration.resolve(name, {}, [])[0]["world.people"] == 7


def test_a_stored_sweep_may_have_one_value_but_not_none():
    Path("one.json").write_text('{"sweep": {"periods": 12}}')
    assert configuration.resolve("one.json", {}, [])[1] == {"periods": [12]}
    Path("none.json").write_text('{"sweep": {"periods": []}}')
    with pytest.raises(ValueError, match="periods has no values"):
        configuration.resolve("none.json", {}, [])
