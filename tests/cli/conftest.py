import pytest

from curvgraph_cli.main import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def failure(capsys):
    """Return a function that runs a command that must fail, and returns its error line."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) != 0
        line = capsys.readouterr().err.splitlines()[-1]
        assert line.startswith("error: ")
        return line

    return run
