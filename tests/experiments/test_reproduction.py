import numpy as np
import pandas as pd
import pytest

from experiments import convert, table1


def test_a_cell_is_marked_beyond_the_larger_of_the_sd_and_the_tolerance():
    cells = {("ID", "A"): 0.440, ("ID", "B"): 0.340, ("MaxVar", "A"): 0.579, ("MaxVar", "B"): 0.34}
    results = pd.DataFrame(
        {"setting": setting, "method": method, "seed": 0, "period": 15, "nll": nll}
        for (method, setting), nll in cells.items()
    )
    text = table1.compare(results)
    assert "3 of 4 cells" in text
    assert "0.340 \\*" in text.splitlines()[2]
    assert "0.416 ± 0.025" in text.splitlines()[3]


def test_the_authors_files_convert_to_the_reference_streams(published_data, tmp_path):
    pytest.importorskip("torch", reason="needs the torch extra")
    written = convert.convert(published_data / "original", tmp_path)
    assert sorted(path.name for path in written) == ["A.npz", "initial_weights.npz"]
    for path in written:
        with np.load(path) as ours, np.load(published_data / path.name) as reference:
            np.testing.assert_equal(dict(ours), dict(reference))


def test_a_file_with_other_objects_is_refused(tmp_path):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    torch.save(pd.Timestamp(0), tmp_path / "NN_initial.pth")
    (tmp_path / "dataA_train_T1_batch1_noise0.1.pt").touch()
    with pytest.raises(ValueError, match=r"NN_initial\.pth is not an intact file of tensors"):
        convert.convert(tmp_path, tmp_path / "out")
