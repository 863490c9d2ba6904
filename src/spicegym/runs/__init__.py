"""A run on disk: its folder, config and episodes. Training, data, evaluation and search all share them."""
