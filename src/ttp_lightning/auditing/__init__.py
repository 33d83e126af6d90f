"""The audit: surrogates, an attack suite, a verdict and its report."""
