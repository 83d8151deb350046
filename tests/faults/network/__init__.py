"""The fault suite on hosts of its own, with faults of the network between them."""
