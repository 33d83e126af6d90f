"""Measurement of the target rate: how often perturbed images are classified as the target."""
