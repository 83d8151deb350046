"""Joining a picture and its alpha, which for VP9 is the brightness of a second track."""

import av


def with_alpha_plane(picture: av.VideoFrame, alpha: av.VideoFrame) -> av.VideoFrame:
    layout, depth = picture.format, picture.format.components[0].bits
    chroma = "444" if layout.chroma_width(16) == 16 else "420" if layout.chroma_height(16) == 8 else "422"
    name = "gbrap" if layout.is_rgb else f"yuva{chroma}p"
    deep = "" if depth == 8 else "10le" if depth == 10 else "16le"
    joined = picture.reformat(format=name + deep)
    grey = alpha if depth <= 10 else alpha.reformat(format="yuv420p16le")
    source, target = grey.planes[0], joined.planes[3]
    size = picture.width * (2 if deep else 1)
    rows = (memoryview(source)[row * source.line_size :][:size] for row in range(picture.height))
    target.update(b"".join(bytes(row).ljust(target.line_size, b"\0") for row in rows))
    joined.opaque = picture.opaque
    return joined
