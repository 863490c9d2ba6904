"""The engine that runs a recipe: settings, the training loop, and the stages that recipes share."""
