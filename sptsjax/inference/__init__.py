"""Intervals for mu, from a log or from each run of a sweep."""
