"""Keeping a second store level with the first. Runs may overlap, and be killed at any instant."""
