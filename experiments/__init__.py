"""Scripts that measure the figures in the manual. Run one in a checkout: `python -m experiments.speed`."""
