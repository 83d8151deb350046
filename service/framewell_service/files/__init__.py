"""Files that are served as lists of pieces, with no copy of their own in the store. Internal."""
