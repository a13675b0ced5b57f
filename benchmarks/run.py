"""`python benchmarks/run.py [JOB ...]` times riskfit beside its peers, and prints a Markdown table."""

import sys
import warnings

import fits  # noqa: F401
import scale  # noqa: F401
import tuning  # noqa: F401
from harness import HEADINGS, JOBS, as_users_run_it

if __name__ == "__main__":
    as_users_run_it()
    warnings.simplefilter("ignore")
    if unknown := set(sys.argv[1:]) - set(JOBS):
        sys.exit(f"Unknown job {', '.join(unknown)}. Choose from: {', '.join(JOBS)}.")
    print("|", " | ".join(HEADINGS), "|\n|" + " --- |" * len(HEADINGS))
    for name in sys.argv[1:] or JOBS:
        for row in JOBS[name]():
            print("|", " | ".join(row.cells()), "|", flush=True)
