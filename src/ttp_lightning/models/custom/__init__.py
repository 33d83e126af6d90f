"""Users' models, described by model cards."""
