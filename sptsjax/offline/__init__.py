"""What can be learned from a log: a policy's replay, and estimates of a fixed policy's reward.

kernel replays one run on a chunk of events, lanes steps many through the log, and replayer does
that for a sweep. shadows, rates and bands make the intervals. estimators has `evaluate`.
"""
