"""An object's life, from its name to its last reference. It knows nothing of timelines. Internal.

record       what is known of an object: its size, checksum, frame table and TAMS fields
allocation   its name, which says which flow owns it and by when it must be registered
writing      the service stores frames as an object
uploads      a client stores one, whole or in parts (multipart), by signed URLs (urls)
references   a flow takes it into use, from its owner's upload or from another flow (rows)
directory    the ids and URLs that TAMS clients give it
reading      its frames come back, checked against their CRCs
mending      a frame that is written again repairs it
"""
