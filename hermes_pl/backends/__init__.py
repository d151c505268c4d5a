"""Back ends that hold the chains on a device and execute the phases of updates."""
