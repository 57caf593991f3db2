"""What every other layer stands on: errors, checks, components, files and numerics."""
