"""The terms of the generator's loss."""
