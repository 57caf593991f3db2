"""Reading and checking click logs.

r6a, table and arrays read a format each into events. recording keeps what was read, so that text
is parsed once, and log is the public `Log`. tally counts what was read, contradictions refuses a
log that its counts rule out, and floor sets how many matches replay keeps.
"""
