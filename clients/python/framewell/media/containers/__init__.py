"""MP4, Matroska and codec framing, and the format of a stored segment. It never talks to the service.

Internal.
"""
