"""One module for each command. Each exposes `run_<name>(settings)`."""
