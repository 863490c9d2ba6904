"""Worlds that are learned from recorded episodes."""
