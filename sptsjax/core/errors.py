"""The one exception for bad input. It has a file of its own so that the CLI starts without JAX."""


class InputError(ValueError):
    """Bad input. It is a `ValueError` whose message names the cause and the remedy.

    Example:
        >>> try:
        ...     sx.EpsilonGreedy(epsilon=2)
        ... except sx.InputError as error:
        ...     print(error)
        epsilon must be at most 1, not 2.0
    """
