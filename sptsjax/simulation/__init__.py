"""Simulated environments as a source of rounds: one run, or many."""
