"""Sweeps: from grids of configurations, through the engine and the store, to labelled results."""
