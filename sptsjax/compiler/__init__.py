"""The compiler: it makes a recurrence that was written for one run fast for thousands.

It knows no bandits. graph, rules, indexing, linalg, threefry and rewrite turn a traced function
into scalar operations. schedule, kernels, fusion and launches run those on whole vectors of runs.
forms offers that scalar form, or the function as it was written, under `vmap`. threads and
one_kernel put the same operations in a single GPU kernel, and choice picks among the three.
"""
