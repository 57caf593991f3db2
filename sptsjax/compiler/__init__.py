"""The compiler: it makes a recurrence that was written for one run fast for thousands.

It knows no bandits. rewrite and its rules turn a traced function into a graph of scalar operations.
schedule, kernels, fusion and launches run those on whole vectors of runs; threads and one_kernel
put them in a single GPU kernel. columns and its rules keep the arrays, and put the runs last.
forms offers each of these, or the function as it was written under `vmap`, and choice picks one.
"""
