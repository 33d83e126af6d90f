"""The speed of each command and of the Python API, against a baseline and the FLOP limit."""
