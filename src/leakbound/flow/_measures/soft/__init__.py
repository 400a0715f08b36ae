"""Leakage to an attacker whose guess is a distribution over the secrets (a soft guess)."""
