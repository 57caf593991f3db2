"""The one exception for bad input. It has a file of its own so that the CLI starts without JAX."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""
