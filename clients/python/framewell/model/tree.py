"""The tags by which a tree and its flows are known. docs/storage-format.md gives the format."""

TREE = "framewell_tree"
"""The tag of a tree's own flow: the version of its format."""
IN_TREE = "framewell_in_tree"
"""The tag of a movie or a sequence: the tree's id and its own. A clip copies the tag, but has another id."""
