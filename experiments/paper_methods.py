"""Compares the paper's three methods with two baselines, with λ > 0 and on simulated worlds.

python -m experiments.paper_methods [--workdir=DIR] [--seeds=20]
"""

from absl import app

from experiments import launch


def main(argv: list[str]) -> None:
    """Runs the default configuration in every setting, under the paper's evaluator."""
    launch.sweep(
        launch.workdir("paper_methods"),
        methods="ID,ID-LP,I-ID-LP,MaxVar,Random",
        settings="A,B,C,D,E",
        evaluator="mle",
    )


if __name__ == "__main__":
    app.run(main)
