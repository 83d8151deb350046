"""Finding what is wrong with a store's logs, and the ways back. Internal: the commands are the interface."""
