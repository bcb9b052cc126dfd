import pytest

from policygraph.cli import main


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs the command line in `tmp_path` and returns stdout or stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, expected_status=0):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert status == expected_status, captured.err
        return captured.err if expected_status else captured.out

    return run_command
