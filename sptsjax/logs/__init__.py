"""Click logs: reading them, replaying policies on them, and estimating a fixed policy's reward.

r6a, table and arrays read a format each into events. recording keeps what was read, so that text
is parsed once, and source is the public `Log`. kernel replays one run on a chunk of events, and
replayer feeds it for a sweep. tally counts what was read, contradictions refuses a log that its
counts rule out, and floor sets how many matches replay keeps.
"""
