"""Converts a clone of github.com/zhougongtao/IIDLP to streams and starting weights.

python -m experiments.convert CLONE [--workdir=data]

It needs the `torch` extra. Files are loaded with `weights_only`, so none of their code runs.
"""

import pickle
import re
import sys
import types
from pathlib import Path

import numpy as np
from absl import app, flags

import iidlp
from iidlp.host import files
from iidlp.sweep.plan import WEIGHTS_FILE

_LAYERS = {
    "shared_layer.0": "hidden1",
    "shared_layer.2": "hidden2",
    "lam_layer": "rationality",
    "risk_layer": "risk_aversion",
}
_TRAINING_FILE = re.compile(r"data(?P<setting>\w+)_train_T(?P<periods>\d+)_batch\d+_noise.*\.pt")


def convert(clone: Path, folder: Path) -> list[Path]:
    """Writes `X.npz` for each setting found under `clone`, and the starting weights."""
    weights = next(clone.rglob("NN_initial.pth"), None)
    sources = [path for path in sorted(clone.rglob("*.pt")) if _TRAINING_FILE.fullmatch(path.name)]
    if weights is None or not sources:
        raise ValueError(f"{clone} lacks the authors' NN_initial.pth or dataX_train_….pt files")
    tensors = _load(weights)
    outputs = {
        WEIGHTS_FILE: {
            f"{ours}_{part}": tensors[f"{theirs}.{tensor}"].T
            for theirs, ours in _LAYERS.items()
            for tensor, part in (("weight", "kernel"), ("bias", "bias"))
        }
    }
    for path in sources:
        named = _TRAINING_FILE.fullmatch(path.name)
        test = _load(path.with_name(path.name.replace("_train_", "_test_")))
        outputs[f"{named['setting']}.npz"] = _stream(_load(path), test, int(named["periods"]))
    for name, arrays in outputs.items():
        with files.replacing(folder / name) as draft:
            np.savez_compressed(draft, **arrays)
    return [folder / name for name in outputs]


def _stream(
    train: dict[str, np.ndarray], test: dict[str, np.ndarray], periods: int
) -> dict[str, np.ndarray]:
    """Splits the rows into periods, and moves the outside option from first to last."""
    train = {name: rows.reshape(periods, -1, *rows.shape[1:]) for name, rows in train.items()}
    if (train["design"] != train["design"][:, :1]).any():
        raise ValueError("the people of one period have different candidates")
    options = test["portfolio"].shape[-2]
    stream = {
        "contexts": train["X"],
        "candidates": np.roll(train["design"][:, 0], -1, axis=-2),
        "choices": ((train["select"] - 1) % options).astype(np.int8),
        "risk_aversion": train["risk"],
        "rationality": train["lam"],
        "test_contexts": test["X"],
        "test_designs": np.roll(test["portfolio"], -1, axis=-2),
        "test_choices": ((test["select"] - 1) % options).astype(np.int8),
        "test_risk_aversion": test["risk"],
        "test_rationality": test["lam"],
    }
    iidlp.stream_world(stream)
    return stream


def _load(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a state dictionary or of one of the authors' data sets, as arrays."""
    try:
        import torch
    except ImportError:
        raise ValueError('reading the authors\' files needs: pip install ".[torch]"') from None

    # The data sets are instances of the authors' classes. An inert class stands in for them.
    stand_in = type("DataSet", (types.SimpleNamespace,), {})
    names = [f"data.InvestorContext.Investor{part}DataSet" for part in ("Train", "Test")]
    try:
        with torch.serialization.safe_globals([(stand_in, name) for name in names]):
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is not an intact file of tensors") from error
    tensors = loaded if isinstance(loaded, dict) else vars(loaded)
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def main(argv: list[str]) -> None:
    """Converts the clone named on the command line."""
    if len(argv) != 2:
        raise app.UsageError("name the clone, and nothing else")
    try:
        print(*convert(Path(argv[1]), Path(flags.FLAGS.workdir)), sep="\n")
    except (ValueError, OSError) as error:
        sys.exit(f"convert: {error}")


if __name__ == "__main__":
    flags.DEFINE_string("workdir", "data", "Where to write the streams.")
    app.run(main)
