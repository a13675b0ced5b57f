"""Simulation where the truth is known."""

from riskfit.lab.lessons import LESSONS, Lesson, lesson
from riskfit.lab.studies import Study, study
from riskfit.lab.worlds import World, classification, counts, linear, regression, toy

__all__ = [
    "LESSONS",
    "Lesson",
    "Study",
    "World",
    "classification",
    "counts",
    "lesson",
    "linear",
    "regression",
    "study",
    "toy",
]
