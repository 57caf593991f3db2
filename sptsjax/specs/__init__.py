"""Specs: a sweep written as a TOML file."""

from sptsjax.specs.reading import Spec, read_spec

__all__ = ["Spec", "read_spec"]
