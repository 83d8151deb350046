"""Time, rates, timecode, frames, errors, CRCs and the stream format. No I/O: the service shares it.

Internal: programs import the public names from `framewell`.
"""
