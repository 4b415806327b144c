"""Checks that the default device agrees with the CPU, then times it.

python -m benchmarks.gpu [--seeds=1000] [--workdir=DIR]
"""

from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks import parts, report
from benchmarks.measure import measure

_SEEDS = flags.DEFINE_integer("seeds", 1000, "In each sweep.", lower_bound=2)
_WORKDIR = flags.DEFINE_string("workdir", "runs/gpu", "Where to write the tables.")
_CPU = {"JAX_PLATFORMS": "cpu"}
_CHECKS = {
    "summed": {"designs": 100},
    "shared": {"designs": 10},
    "fresh": {"designs": 10, "draws": 100},
    "variational": {},
}
_TOLERANCE = 5e-3  # Rounding can flip a simulated answer.


def agreement() -> parts.Rows:
    """The same seed gives the same random numbers on every device, and so the same estimates."""
    for kernel, size in _CHECKS.items():
        cpu, device = (measure(f"ours.{kernel}", where, **size) for where in (_CPU, {}))
        difference = np.max(abs(device.values[0] / cpu.values[0] - 1))
        yield {
            "kernel": kernel,
            "CPU": cpu.steady,
            "device": device.steady,
            "difference": difference,
        }


def sweeps() -> parts.Rows:
    """Simulated setting A, with the paper's evaluator after every period."""
    for method in ("ID-LP", "auto"):
        found = measure(
            "sweeps.sweep", config="default", methods=method, evaluator="mle", seeds=_SEEDS.value
        )
        times = {"compile and first batch": found.compile, "steady": found.steady}
        yield {"method": method, "seeds": _SEEDS.value, **times, "NLL": found.values[0].item()}


def main(argv: list[str]) -> int:
    """The PyTorch peers stay on the CPU, so they are left out."""
    folder, absent = Path(_WORKDIR.value), Path("absent")
    tables = {"agreement": list(agreement())}
    options = parts.Options(absent, absent, folder, _SEEDS.value, torch=False)
    for name, rows in {
        "kernels": parts.kernels(options),
        "scale": parts.scale(options),
        "sweeps": sweeps(),
    }.items():
        tables[name] = list(rows)
        text = report.write(tables, folder)
    print(text)
    return int(not all(row["difference"] < _TOLERANCE for row in tables["agreement"]))


if __name__ == "__main__":
    app.run(main)
