"""Environments that are built on another one: a mix, a judge's reward, judging, and aggregating."""
