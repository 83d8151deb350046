"""Trees: a card or a data set, stored as it is and given back whole.

Internal: programs use `framewell ingest --recursive` and `framewell export --original`.
"""
