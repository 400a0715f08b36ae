"""Descriptions of releases: one file for each leaf, and the ways to combine them."""
