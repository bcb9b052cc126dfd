"""Adapters for the unmodified peers: morl-baselines' PQL, PCN and GPI-LS, and Storm."""

import json
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
# Created by `make bench`, because cvxpy has no build for Python 3.15.
GPI_LS_PYTHON = REPOSITORY_ROOT / ".venv-gpi-ls" / "bin" / "python"


def run_peer_subprocess(peer_name, function_name, /, *, needs_cvxpy=False, **kwargs):
    """Call a function of `benchmarks.peers.<peer_name>` in a Python that can import the peer.

    The arguments and the result are passed as JSON.
    """
    python = GPI_LS_PYTHON if needs_cvxpy or peer_name == "gpi_ls" else sys.executable
    command = [python, "-m", "benchmarks.peers", peer_name, function_name, json.dumps(kwargs)]
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY_ROOT))
