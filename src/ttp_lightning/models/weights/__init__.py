"""Downloading and reading third-party weight files."""
