"""Sweeps: from grids of configurations, through a source and the store, to labelled results."""
