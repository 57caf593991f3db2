"""One module for each command. Each has `add_arguments` and `run`, and imports JAX only to run."""
