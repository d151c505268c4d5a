"""Properties of the model that a move can require in its `needs`.

Scheduling a move raises `InputError` if the model lacks one of them. That error message includes the member's value.
"""

from enum import Enum


class Assumption(Enum):
    MEMORYLESS_RECOVERY = "recovery does not depend on how long a node has been infectious"
    NO_INCUBATION = "a node is infectious as soon as it is infected"
    PLAIN_FORCE = "every contact infects by one rate times its weight, at all times"
    INDEPENDENT_SOURCES = "each node is a source independently of the others"
    EQUAL_SOURCES = "every node is as likely to be a source"
