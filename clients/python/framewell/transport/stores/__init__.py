"""Reading a folder or a Ceph cluster without the service, for `Client(store=...)`. Nothing here writes."""
