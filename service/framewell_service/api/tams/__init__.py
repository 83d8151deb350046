"""The routes of the TAMS specification. Internal."""
