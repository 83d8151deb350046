"""The routes that serve whole files."""
