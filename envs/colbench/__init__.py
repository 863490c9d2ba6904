"""ColBench: ask a collaborator what they want, then write it."""
