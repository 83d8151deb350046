"""Where frames lie in time: placing, finding, deleting and following them. No HTTP, no vendor client."""
