"""Users' files and objects into a `Problem`."""

from hermes_pl.io.reading import Outbreaks, Reading, read, read_graph, read_many, read_records
from hermes_pl.io.times.clock import Clock

__all__ = ["Clock", "Outbreaks", "Reading", "read", "read_graph", "read_many", "read_records"]
