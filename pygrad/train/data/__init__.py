"""Getting the data of `fit` or `evaluate` ready."""
