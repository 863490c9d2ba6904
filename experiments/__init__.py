"""Scripts that make the manual's tables and charts. Run one in a checkout: `python -m experiments.speed`."""
