"""Kim and Paik's experiment (ICML 2019), its figures, and their published results."""
