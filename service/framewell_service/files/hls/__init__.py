"""A range of a flow as HLS: playlists, and segments that are lists of pieces. Internal."""
