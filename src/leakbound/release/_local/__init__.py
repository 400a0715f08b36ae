"""Local differential privacy: randomizers, and estimates from their reports."""
