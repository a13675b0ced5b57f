"""Regenerate r.json: `python tests/reference/make.py`.

Needs R with sandwich, clubSandwich, quantreg, glmnet and jsonlite.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from cases import frames  # noqa: E402

with tempfile.TemporaryDirectory() as folder:
    for name, frame in frames().items():
        frame.to_csv(f"{folder}/{name}.csv", index=False)
    subprocess.run(["Rscript", HERE / "make.R", folder, HERE / "r.json"], check=True)
