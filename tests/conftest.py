import os
import tempfile

# Tests compile for themselves, and leave the user's cache alone. Subprocesses inherit the folder.
_cache = tempfile.TemporaryDirectory(prefix="sptsjax-test-cache-")
os.environ["SPTSJAX_CACHE"] = _cache.name
os.environ.setdefault("JAX_PLATFORMS", "cpu")  # "cuda,cpu" runs the tests on a GPU
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # which several processes then share
os.environ["MPLBACKEND"] = "Agg"
# Most of the suite's time is compilation, and this more than halves that of a plain `jit`.
# runtime/test_processes.py runs each kind of job without it.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
