"""Showing the segments that a stock TAMS client stored as the tracks that `ingest` would make. Internal.

`results` remuxes one object and keeps the result, `timeline` lays the results on the flow's time, and
`tracks` gives each track as a flow. Nothing here changes a flow.
"""
