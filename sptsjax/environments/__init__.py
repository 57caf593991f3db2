"""Environments, composed of contexts, mu, a confounder and noise."""
