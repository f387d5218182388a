"""One file per user job: run, compare, classify, score, inspect, export."""
