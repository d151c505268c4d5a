"""What updates work on: the chains of one process, their target, their marginal sums and their traces."""
