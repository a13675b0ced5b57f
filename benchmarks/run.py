"""`python benchmarks/run.py [JOB ...]` times riskfit beside its peers, and prints a Markdown table."""

import os
import sys
import warnings

# Each library should run as it does for its users.
if any([os.environ.pop(name, None) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")]):  # noqa: C419
    os.execv(sys.executable, [sys.executable, *sys.argv])

import fits  # noqa: F401
import scale  # noqa: F401
import tuning  # noqa: F401
from harness import HEADINGS, JOBS

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if unknown := set(sys.argv[1:]) - set(JOBS):
        sys.exit(f"Unknown job {', '.join(unknown)}. Choose from: {', '.join(JOBS)}.")
    print("|", " | ".join(HEADINGS), "|\n|" + " --- |" * len(HEADINGS))
    for name in sys.argv[1:] or JOBS:
        for row in JOBS[name]():
            print("|", " | ".join(row.cells()), "|", flush=True)
