"""Times iidlp beside its peers, and checks that they agree.

python -m benchmarks [--parts=kernels,scale,accuracy,placement,loops,process] [--workdir=DIR]
"""

import time
from pathlib import Path

from absl import app, flags

from benchmarks import parts, report
from benchmarks.measure import on_cores

_TABLES = {
    part.__name__: part
    for part in (
        parts.kernels,
        parts.scale,
        parts.accuracy,
        parts.placement,
        parts.loops,
        parts.process,
    )
}
_ALL = list(_TABLES)
_PARTS = flags.DEFINE_list("parts", _ALL, "Which tables to make. The loops take longest.")
_WORKDIR = flags.DEFINE_string("workdir", None, "A folder. By default one under runs/.")
_YARDSTICK = flags.DEFINE_string("yardstick", "../shared/yardstick/baseline.py", "If you have it.")
_DATA = flags.DEFINE_string("data", "../shared/data/published", "The folder of streams.")
_SEEDS = flags.DEFINE_integer("seeds", 20, "In each sweep.", lower_bound=2)
_THEIRS = flags.DEFINE_integer("yardstick_seeds", 0, "If it is to run fewer.", lower_bound=0)
_CORES = flags.DEFINE_integer("cores", 0, "The most to use. 0 is all.", lower_bound=0)
flags.register_validator("parts", lambda names: set(names) <= set(_ALL), f"Choose from {_ALL}.")

_MOST_DISAGREEMENT = 5.0  # standard errors, for the worst of up to 1,000 designs


def main(argv: list[str]) -> int:
    """Saves after every part, and fails if a peer's estimates differ from ours."""
    folder = Path(_WORKDIR.value or time.strftime("runs/benchmarks-%Y%m%d-%H%M%S"))
    options = parts.Options(Path(_YARDSTICK.value), Path(_DATA.value), _SEEDS.value, _THEIRS.value)
    tables, text = {}, ""
    for name in _PARTS.value:
        with on_cores(_CORES.value):
            tables[name] = list(_TABLES[name](options))
        text = report.write(tables, folder)
    print(text, f"The table, its JSON and a plot are in {folder}", sep="\n")
    rows = [row for rows in tables.values() for row in rows]
    wrong = [row for row in rows if not row.get("disagreement", 0) < _MOST_DISAGREEMENT]
    for row in wrong:
        print(f"{row['side']} disagrees on {row['work']}")
    return int(bool(wrong))


if __name__ == "__main__":
    app.run(main)
