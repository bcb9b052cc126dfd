"""Running Python code in a new process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def run_python(script, *arguments, directory=REPOSITORY_ROOT, environment_overrides=None):
    """Run the dedented `script` with `arguments`, assert that it succeeds, and return stdout."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *arguments],
        cwd=directory,
        env=os.environ | (environment_overrides or {}),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
