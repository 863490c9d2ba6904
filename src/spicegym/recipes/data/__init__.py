"""Published ways to make training data, each a short file over `spicegym.agents.curation`."""
