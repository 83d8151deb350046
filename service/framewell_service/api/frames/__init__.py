"""Framewell's own routes, which address single frames and move their bytes. Internal."""
