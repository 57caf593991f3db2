"""One round of one run, and what can be observed of it."""
