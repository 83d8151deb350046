"""Image sequences: numbered files, stored one to an object and given back under the same names.

Internal: programs use `framewell ingest` and `framewell export`.
"""
