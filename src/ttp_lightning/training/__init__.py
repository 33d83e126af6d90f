"""Generator training. `plan.plan_training` resolves a run and `run.run_training` executes it."""
