"""Paths of the configurations and checkpoints that are distributed with the package."""

from pathlib import Path


def get_bundled_path(relative_path: str) -> Path:
    """Return the full path for a `relative_path` that starts with `configs/` or `checkpoints/`.

    These directories are inside the package in a wheel, and next to it in a source checkout.
    """
    package_directory = Path(__file__).parents[1]
    root = package_directory if (package_directory / "configs").is_dir() else package_directory.parent
    return root / relative_path
