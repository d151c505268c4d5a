"""Contacts, evidence and fixed parameters as immutable arrays. This package does not use file I/O or PyTorch."""

from hermes_pl.data.contacts import ALWAYS, Contacts, Groups
from hermes_pl.data.disease import Disease
from hermes_pl.data.evidence import EventTimeBounds, Evidence, History, Tests
from hermes_pl.data.problem import Problem
from hermes_pl.options import MAX_STEPS

__all__ = [
    "ALWAYS",
    "MAX_STEPS",
    "Contacts",
    "Disease",
    "EventTimeBounds",
    "Evidence",
    "Groups",
    "History",
    "Problem",
    "Tests",
]
