"""Redraw the manual's figures: `python docs/figures/make.py`."""

from pathlib import Path

import riskfit as rf

HERE = Path(__file__).parent

if __name__ == "__main__":
    fit = rf.fit("body_mass_g ~ species + sex + flipper_length_mm", HERE.parent.parent / "examples" / "penguins.csv")
    fit.plot("effects").savefig(HERE / "penguins.png", dpi=80)
    for idea in rf.lab.LESSONS:
        rf.lab.lesson(idea).figure.savefig(HERE / f"{idea}.png", dpi=80)
