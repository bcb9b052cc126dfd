"""The child process of `run_peer_subprocess`: `PEER_NAME FUNCTION_NAME KWARGS_JSON`."""

import contextlib
import importlib
import json
import resource
import sys

# PQL allocates a table over the whole observation space, which must fail rather than swap.
MAX_ADDRESS_SPACE_BYTES = 8 * 2**30

if __name__ == "__main__":
    peer_name, function_name, kwargs_json = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE_BYTES, MAX_ADDRESS_SPACE_BYTES))
    with contextlib.redirect_stdout(sys.stderr):
        module = importlib.import_module(f"benchmarks.peers.{peer_name}")
        result = getattr(module, function_name)(**json.loads(kwargs_json))
    print(json.dumps(result))
