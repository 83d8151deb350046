"""Giving back ingested files byte for byte. Internal: programs use `framewell export --original`."""
