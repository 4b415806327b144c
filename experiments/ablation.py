"""Every design rule under every learner, on the same simulated worlds.

python -m experiments.ablation [--workdir=DIR] [--seeds=20]
"""

import pandas as pd
from absl import app

from experiments import launch
from iidlp.sweep.report import tables

RULES = ("auto", "I-ID-LP", "ID-LP", "ID", "MaxVar", "Random-per-person", "Random")
LEARNERS = {"mle": "mle", "experiments.laplace_learner:evaluator": "Laplace", "bayes": "bayes"}


def summary(table: pd.DataFrame) -> str:
    """The tables of the docs."""
    table = table.assign(evaluator=table["evaluator"].map(LEARNERS))
    excess = launch.final(table, "excess_nll", "evaluator", "method")
    mle, bayes = excess["mle"], excess["bayes"]
    auto = table[(table["method"] == "auto") & (table["evaluator"] == "bayes")]
    intervals = auto.set_index(["setting", "seed"])
    sections = {
        "Excess NLL of each rule under `bayes`": bayes[list(RULES)],
        "`auto` minus each rule, under `bayes`": -bayes[list(RULES[1:])].sub(bayes["auto"], axis=0),
        "Each rule minus Random, under `mle`": mle[list(RULES[:-1])].sub(mle["Random"], axis=0),
        "Excess NLL of each learner on `auto`'s answers": excess.xs("auto", axis=1, level="method"),
        "From I-ID-LP under `mle` to `auto` under `bayes`": {
            "Whole gain": mle["I-ID-LP"] - bayes["auto"],
            "Learner, on I-ID-LP's answers": mle["I-ID-LP"] - bayes["I-ID-LP"],
            "Design, under `bayes`": bayes["I-ID-LP"] - bayes["auto"],
            "Design, under `mle`": mle["I-ID-LP"] - mle["auto"],
            "Learner, on `auto`'s answers": mle["auto"] - bayes["auto"],
        },
        "I-ID-LP minus ID-LP": {
            name: excess[name]["I-ID-LP"] - excess[name]["ID-LP"] for name in ("mle", "bayes")
        },
        "90% intervals for the noise-free r(x) under `auto`": {
            "Coverage": intervals["coverage_risk_aversion"],
            "Width": intervals["width_risk_aversion"],
        },
    }
    return "\n\n".join(
        f"{title}\n\n{tables.markdown(launch.mean_and_error(pd.DataFrame(values)))}"
        for title, values in sections.items()
    )


def main(argv: list[str]) -> None:
    """Collects each rule's answers once, and scores them three ways."""
    folder = launch.workdir("ablation")
    fields = {"methods": ",".join(RULES), "settings": launch.SETTINGS, "first_scored": 15}
    table = launch.sweep(folder, f"--sweep=evaluator={','.join(LEARNERS)}", **fields)
    launch.publish(folder, "ablation.md", summary(table))


if __name__ == "__main__":
    app.run(main)
