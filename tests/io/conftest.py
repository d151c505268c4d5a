import pytest
from readings import SEEN, arcs

from hermes_pl.io import read
from hermes_pl.options import InputOptions


@pytest.fixture
def saved(tmp_path):
    """Text or bytes as a file, and anything else as it is."""

    def saved(content, name):
        if not isinstance(content, str | bytes):
            return content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


@pytest.fixture
def load(saved):
    def load(content, name="edges.csv", observations=SEEN, **options):
        reading = read(saved(content, name), saved(observations, "seen.csv"), InputOptions(**options))
        return arcs(reading.problem.contacts, reading.labels), reading

    return load
