import pytest


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    """Writes a file into one folder that all of a module's examples share."""
    folder = tmp_path_factory.mktemp("examples")

    def save(content, name="file"):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
