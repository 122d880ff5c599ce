import pytest

from compare.diff.entries import read_entries


@pytest.fixture
def read(tmp_path):
    """The entries of a file with this text or these bytes."""

    def read(content):
        path = tmp_path / "saved.log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_entries(path)

    return read


@pytest.fixture
def figures(read):
    """The totals, the kernel times by name and the notes of a file that holds one measurement."""

    def figures(content):
        (entry,) = read(content)
        measurement, kernels = entry.measurement, {}
        for kernel in measurement.profiles[0].kernels if measurement.profiles else []:
            kernels[kernel.name] = kernels.get(kernel.name, 0) + kernel.time_ms
        return (
            [round_.samples_ms[0] for round_ in measurement.rounds],
            kernels,
            " | ".join(measurement.notes + measurement.incomplete),
        )

    return figures
