"""The engine: it makes a round that was written for one run fast for thousands.

graph, rules, indexing, linalg, threefry and rewrite turn a traced function into scalar operations.
schedule, kernels and fusion run those on whole vectors of runs. forms offers that or an array
form, program compiles one, tasks cuts a sweep into pieces, and simulator runs each piece.
"""
