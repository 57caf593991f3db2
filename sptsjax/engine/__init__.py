"""The engine: it makes a round that was written for one run fast for thousands.

graph, rules, indexing, linalg, threefry and rewrite turn a traced function into scalar operations.
kernels runs those on whole vectors of runs. forms picks that or an array form, program compiles
it, and blocks feeds it.
"""
