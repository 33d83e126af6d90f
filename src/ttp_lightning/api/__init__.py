"""The Python API: training, generators, attacks and evaluation. See docs/python.md."""
