"""Every example runs from top to bottom, and shows no red text."""

from pathlib import Path

import pytest
from kernels import clean_env, needs

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

EXPECTED = {
    "quickstart": "Carried",
    "frozen-runtime": "CpuDevice(id=3)",
    "train-across-devices": "image/png",
    "save-recover-park": "the same after a load: True",
    "jax-sharding": "8 shards of shape (2, 4), energy 85344",
    "check-a-plugin": "PASS: 2 of 2",
    "groups-and-buffers": "shared: True | writable: False",
}

# Other tests show each feature that the others use.
EXAMPLES = [
    pytest.param(path, id=path.stem, marks=() if path.stem == "quickstart" else pytest.mark.exhaustive)
    for path in sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
]


@needs("jax", "torch", "matplotlib")
@pytest.mark.parametrize("path", EXAMPLES)
def test_an_example_runs_without_red_text(path, tmp_path, launches):
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=300).execute(cwd=tmp_path, env=clean_env())
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert EXPECTED[path.stem] in str(outputs)
    assert [
        output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"
    ] == []
    assert "ERROR" not in str(outputs)
