"""Timing sptsjax against plain JAX, on whatever device JAX finds."""
