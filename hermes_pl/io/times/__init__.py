"""Times as people write them, and the steps that hold them."""
