"""`python validation/cross.py` checks every cell of loss × penalty × treatment of rows."""

import itertools
import sys
import tempfile
from pathlib import Path

from joblib import Parallel, delayed

TESTS = str(Path(__file__).parent.parent / "tests")


def failure(cell):
    sys.path.insert(0, TESTS)
    from test_combinations import check_cell

    with tempfile.TemporaryDirectory() as folder:
        try:
            check_cell(*cell, f"{folder}/model.json")
        except Exception as error:
            return f"{cell}: {error!r} at line {error.__traceback__.tb_next.tb_lineno}"
    return None


if __name__ == "__main__":
    sys.path.insert(0, TESTS)
    from test_combinations import LOSSES, PENALTIES, ROWS

    cells = list(itertools.product(LOSSES, PENALTIES, ROWS))
    failures = list(filter(None, Parallel(-1)(map(delayed(failure), cells))))
    print(*failures, f"{len(cells) - len(failures)} of {len(cells)} cells pass.", sep="\n")
    sys.exit(bool(failures))
