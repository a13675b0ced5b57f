"""Rewrites docs/accuracy.md. With topics as arguments, it prints those alone; with --write it also replaces them."""

import argparse
import inspect
import re
from pathlib import Path

import choosing  # noqa: F401
import intervals  # noqa: F401
import planning  # noqa: F401
import populations  # noqa: F401
from tools import TOPICS, markdown

PAGE = Path(__file__).parent.parent / "docs" / "accuracy.md"
INTRODUCTION = """# Measured accuracy

`python validation/run.py` writes this page, and `python validation/run.py --write TOPIC` one section of it. It needs
the `test` extra, and R with glmnet.

Coverage is in percent, for intervals that claim 95. "True risk" is that of the model which was actually fitted. After
the first section, each figure is a mean over seeded samples, ± its Monte Carlo error, and the data are simulated unless
they are named. Cases where a method falls short are kept.
"""
FIRST = ["populations", "risk", "dependent", "coefficients", "outcomes", "metrics", "tuning", "winners", "differences"]
ORDER = list(dict.fromkeys([*FIRST, *TOPICS]))


def heading(name):
    return "## " + inspect.getdoc(TOPICS[name]).partition("\n")[0]


def section(name):
    text = inspect.getdoc(TOPICS[name]).partition("\n")[2]
    return f"{heading(name)}\n{text}\n\n{markdown(TOPICS[name]())}\n"


def rewrite(sections):
    """Put these sections in the page, and keep those of the other topics. A section is known by its heading."""
    present = re.split(r"\n(?=## )", PAGE.read_text())[1:] if PAGE.exists() else []
    by_heading = {text.partition("\n")[0]: text for text in [*present, *sections]}
    ordered = [by_heading.pop(heading(name)) for name in ORDER if heading(name) in by_heading]
    for stale in by_heading:
        print(f"Removed {stale!r}: no topic has that heading now.")
    PAGE.write_text("\n".join([INTRODUCTION, *ordered]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(ORDER))
    parser.add_argument("--write", action="store_true", help="replace these topics' sections of the page")
    given = parser.parse_args()
    if unknown := set(given.topics) - set(ORDER):
        parser.error(f"Unknown topics: {', '.join(sorted(unknown))}. Choose from: {', '.join(ORDER)}.")
    sections = []
    for name in given.topics or ORDER:
        sections.append(section(name))
        print(sections[-1], flush=True)
    if given.write or not given.topics:
        rewrite(sections)


if __name__ == "__main__":
    main()
