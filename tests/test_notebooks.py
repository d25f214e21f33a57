import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.samples import ROOT

each_notebook = pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)


@each_notebook
def test_a_notebook_was_saved_without_warnings(path):
    """A warning names a file on the machine that ran it."""
    cells = nbformat.read(path, as_version=4).cells
    assert "stderr" not in [output.get("name") for cell in cells for output in cell.get("outputs", [])]


@pytest.mark.real
@each_notebook
def test_a_notebook_runs_and_shows_what_it_was_saved_with(path):
    def kinds_of_output(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return {kind for output in outputs for kind in output.get("data", ["text/plain"])}

    notebook = nbformat.read(path, as_version=4)
    saved = kinds_of_output(notebook)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": path.parent}}).execute()
    assert saved
    assert saved <= kinds_of_output(notebook)
