"""Finding frames, fetching them ahead of the caller, and checking them.

Internal: programs import the public names from `framewell`.
"""
