"""The store as a read-only folder, through FUSE. Internal: programs use `framewell mount`."""
