"""Choosing each policy's settings on some runs, and comparing the policies on others."""
