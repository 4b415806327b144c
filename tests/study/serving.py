"""Studies to serve, and a real server's process."""

import contextlib
import os
import subprocess
import sys

import msgspec
import pandas as pd

from iidlp.study import Study

SECRET = "a secret for the tests alone"
MARKUP = "<img src=x onerror=alert(1)>"
CONJOINT = {
    "behaviour": "multinomial_logit",
    "options": 3,
    "none": True,
    "no_answer": ["skip"],
    "context": ["age", "use"],
    "attributes": {
        "brand": ["Acme", "Bolt", MARKUP],
        "zoom": {"levels": [3, 10], "format": "{}×", "title": "Optical zoom"},
        "price": {"range": [149.5, 349.5], "step": 100},
    },
    "survey": {
        "questions": 4,
        "title": f"Cameras {MARKUP}",
        "money": "${}",
        "completion_code": "C0DE",
        "context": {
            "age": {"text": "How old are you?", "range": [18, 99]},
            "use": {"choices": ["Family", "Travel"], "optional": True},
        },
    },
}
CONTEXT = {"age": 30, "use": "Travel"}
DISCOUNTING = {
    "behaviour": "hyperbolic_discounting",
    "options": {"now": {"amount": "sooner"}, "later": {"amount": "later", "delay": "weeks"}},
    "survey": {"questions": 3, "money": "£{}"},
}
DELAYS = pd.DataFrame({"sooner": range(20, 50), "later": 50, "weeks": [1, 4, 26] * 10})
LOTTERY = {
    "behaviour": "power_utility",
    "options": {
        "sure": {"outcomes": ["sure"]},
        "gamble": {"outcomes": ["win", 0], "probabilities": ["chance"]},
    },
    "survey": {"questions": 3, "money": "{} €"},
}
GAMBLES = pd.DataFrame({"sure": range(10, 40), "win": 100, "chance": 0.3})
BIDS = {
    "behaviour": "follow_up_bids",
    "design": ["low", "first", "high"],
    "survey": {"questions": 1},
}
BID_SETS = pd.DataFrame({"low": [5], "first": [10], "high": [20]})


def reworded(path, **survey):
    spec = Study(path).model.spec
    return msgspec.structs.replace(spec, survey=msgspec.structs.replace(spec.survey, **survey))


@contextlib.contextmanager
def process(path, *flags):
    """`iidlp study serve` and its address. It ends by SIGKILL."""
    command = [sys.executable, "-m", "iidlp", "study", "serve", str(path), *flags]
    environment = os.environ | {"IIDLP_SECRET": SECRET}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().split()[-1].rstrip("/")
        finally:
            server.kill()
