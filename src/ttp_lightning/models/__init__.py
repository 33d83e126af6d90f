"""Generators, and the frozen classifiers that serve as surrogates and victims."""
