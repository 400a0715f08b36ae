"""Exact noise from the operating system's randomness. Nothing here can be seeded."""
