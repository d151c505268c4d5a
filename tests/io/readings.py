"""Readings as plain values."""

import numpy as np

from hermes_pl.data import ALWAYS

SEEN = {1: {1: "I", 2: "S"}, 3: {2: "I"}}


def arcs(contacts, labels):
    rows = zip(labels[contacts.source], labels[contacts.target], contacts.weight, contacts.step, strict=True)
    return [(str(u), str(v), round(float(weight), 6), int(step)) for u, v, weight, step in rows]


def plain(*pairs):
    return [(u, v, 1.0, ALWAYS) for u, v in pairs]


def windows(reading):
    return [tuple(bounds) for bounds in np.array(reading.problem.evidence.bounds.flatten()).T.tolist()]
