import ismrmrd
import numpy as np

from opkit.io import ForgeFile, write_forge
from tests.scans import write_scan


def test_a_written_scan_reads_back_and_fits_the_schema(tmp_path):
    scan = write_scan(tmp_path / "first.h5", shape=(3, 4, 5), slices=2, samples=9)
    with ForgeFile(scan.path) as file:
        problems = [file.read(key) for key in file.problems]
    write_forge(tmp_path / "second.h5", problems, (40, 50, 30), {"v": scan.basis.T})

    with ForgeFile(tmp_path / "second.h5") as file:
        assert np.array_equal(file.basis(), scan.basis)
        for key, expected in zip(file.problems, problems, strict=True):
            problem = file.read(key)
            assert np.array_equal(problem.maps, expected.maps)
            assert np.allclose(problem.field_hz, expected.field_hz)
            for rep, repetition in expected.repetitions.items():
                np.testing.assert_equal(vars(problem.repetitions[rep]), vars(repetition))

    with ismrmrd.Dataset(tmp_path / "second.h5", mode="r") as dataset:
        size = ismrmrd.xsd.CreateFromDocument(dataset.read_xml_header()).encoding[0].encodedSpace
        assert (size.matrixSize.x, size.matrixSize.y, size.matrixSize.z) == (4, 5, 3)
        assert dataset.read_acquisition(0).data.shape == (4, 9)
        assert np.array_equal(dataset.read_array("v", 0), scan.basis.T)
