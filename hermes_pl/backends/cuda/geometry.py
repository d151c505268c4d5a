"""The grid and block dimensions of each type of launch."""

import math
from typing import Any, NamedTuple

from hermes_pl.backends.compiler.cuda.graphs import Launch
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.backends.cuda import sizes


def build_flat_launch(kernel: Any, thread_count: int, block_size: int, *arguments: Any) -> Launch:
    """Return a one-dimensional launch of at least `thread_count` threads."""
    return Launch(kernel, (math.ceil(thread_count / block_size), 1), (block_size, 1), arguments)


class Geometry(NamedTuple):
    """Builds launches with a column of threads for each chain, and rows that stride over the work."""

    batch_count: int
    max_row_count: int  # The number of rows for which scratch memory is allocated.

    def map_rows(self, kernel: Any, row_count: int, *arguments: Any) -> Launch:
        """Return a launch with `row_count` rows, or `max_row_count` if that is less."""
        return self._build_launch(kernel, row_count, sizes.BLOCK_WIDTH, sizes.BLOCK_HEIGHT, arguments)

    def map_groups(self, kernel: Any, row_count: int, *arguments: Any) -> Launch:
        """Return the same in thread blocks that hold whole thread groups."""
        return self._build_launch(kernel, row_count, sizes.GROUP_BLOCK_WIDTH, sizes.GROUP_BLOCK_HEIGHT, arguments)

    def _build_launch(
        self, kernel: Any, row_count: int, max_block_width: int, block_height: int, arguments: tuple[Any, ...]
    ) -> Launch:
        chain_count = self.batch_count * SIMD_WIDTH
        block_width = math.gcd(max_block_width, chain_count)
        grid = math.ceil(min(row_count, self.max_row_count) / block_height), chain_count // block_width
        return Launch(kernel, grid, (block_width, block_height), arguments)
