"""Turns episodes into gradients."""
