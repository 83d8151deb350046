"""HTTP only: parse, call, render. Internal.

`frames` and `tams` hold the routes. The modules here are what they share, the health checks and the viewer.
"""
