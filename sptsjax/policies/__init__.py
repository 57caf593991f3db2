"""Policies, one to a file, each written for a single run."""
