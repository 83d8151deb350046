"""The muxer: frame tables become an MP4, QuickTime or WAV file, or an HLS fragment, as a list of pieces.

`export` and the service both use it. It reads no frame's bytes and imports no decoder. Internal.
"""
