"""Planning and running the experiments of the paper, and comparing the results with it."""
