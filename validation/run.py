"""`python validation/run.py` rewrites docs/accuracy.md. With topics as arguments, it prints those alone."""

import inspect
import sys
from pathlib import Path

import choosing  # noqa: F401
import intervals  # noqa: F401
import planning  # noqa: F401
from tools import TOPICS, markdown

INTRODUCTION = """# Measured accuracy

`python validation/run.py` writes this page. It needs the `test` extra, and R with glmnet.

Each figure is a mean over seeded simulated samples, ± its Monte Carlo error. Coverage is in percent, for intervals that
claim 95. "True risk" is that of the model which was actually fitted. Cases where a method falls short are kept.
"""
ORDER = ["risk", "dependent", "coefficients", "outcomes", "metrics", "tuning", "winners", "differences"]


def section(name):
    heading, _, text = inspect.getdoc(TOPICS[name]).partition("\n")
    return f"## {heading}\n{text}\n\n{markdown(TOPICS[name]())}\n"


if __name__ == "__main__":
    sections = []
    for name in sys.argv[1:] or dict.fromkeys([*ORDER, *TOPICS]):
        sections.append(section(name))
        print(sections[-1], flush=True)
    if not sys.argv[1:]:
        (Path(__file__).parent.parent / "docs" / "accuracy.md").write_text("\n".join([INTRODUCTION, *sections]))
