"""The option schema, and its connection to Hydra. Nothing here imports torch."""
