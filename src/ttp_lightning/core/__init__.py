"""The lowest layer: class tables, budgets, errors, digests and file helpers."""
