import os
import tempfile

# Tests compile for themselves, and leave the user's cache alone. Subprocesses inherit the folder.
_cache = tempfile.TemporaryDirectory(prefix="sptsjax-test-cache-")
os.environ["SPTSJAX_CACHE"] = _cache.name
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["MPLBACKEND"] = "Agg"
