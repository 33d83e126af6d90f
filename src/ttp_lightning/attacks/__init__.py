"""Per-image attacks: the baselines that generators are compared with."""
