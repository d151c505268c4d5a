"""The updates of the chains, each written once for every back end.

Terms that the kernels share:

- A `Lanes` value is one chain's scalar, or on the CPU a vector with an entry for each chain of a *batch*.
- The nodes `range(data.sink)` may be infected. The *sink* is one more node, for all who are known to stay susceptible.
- Times run from 0 to `data.end`, and `data.end + 1` means that the event has not happened by then.
- The *pressure* on a node is the sum over its infectious contacts that `model.transmission` turns into a hazard.
- The *cause* of an infection is its infector, a group, or the background.
- A *hub* is a node of high degree.
- Transmission is *homogeneous* in the paper's model, and *heterogeneous* with the features that `model.build` lists.
"""
