"""What was seen of the nodes into `Evidence`."""
