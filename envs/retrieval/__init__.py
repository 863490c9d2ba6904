"""Search: over a shop's products, a corpus's sentences and a replay buffer's transitions."""
