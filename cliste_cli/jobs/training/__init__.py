"""The parts of the `train` and `continue` jobs: datasets, the training loop and a continual run."""
