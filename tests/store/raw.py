"""A store as its vendor's own client sees it, so that a write's bug and a read's cannot cancel out."""

from pathlib import Path


def _bucket(location):
    bucket, _, prefix = location.url.removeprefix("s3://").partition("/")
    return location.server.client(), bucket, f"{prefix}/"


def pool(location):
    objects = location.server.cluster.open_ioctx(location.server.pool)
    objects.set_namespace(location.url.rpartition("/")[2])
    return objects


def names(location):
    """All that takes room: objects, stripes, temporary files, and S3's unfinished uploads as KEY~parts."""
    if location.kind == "folder":
        return {
            str(path.relative_to(location.url)) for path in Path(location.url).rglob("*") if path.is_file()
        }
    if location.kind == "rados":
        with pool(location) as objects:
            return {found.key for found in objects.list_objects()}
    client, bucket, prefix = _bucket(location)
    found = [entry["Key"] for entry in client.list_objects_v2(Bucket=bucket).get("Contents", [])]
    found += [
        f"{entry['Key']}~parts" for entry in client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])
    ]
    return {name.removeprefix(prefix) for name in found if name.startswith(prefix)}


def leftovers(location):
    """What belongs to no finished object."""
    found = names(location)
    stripes_have_heads = location.kind == "rados"
    return {
        name for name in found if "~" in name and not (stripes_have_heads and name.split("~")[0] in found)
    }


def read(location, key):
    if location.kind == "folder":
        return Path(location.url, key).read_bytes()
    if location.kind == "rados":
        stripes = [name for name in names(location) if name.startswith(f"{key}~")]
        stripes.sort(key=lambda name: int(name.rpartition("~")[2]))
        with pool(location) as objects:
            return b"".join(objects.read(name, 8 << 20) for name in [key, *stripes])
    client, bucket, prefix = _bucket(location)
    return client.get_object(Bucket=bucket, Key=prefix + key)["Body"].read()


def remove(location, key):
    if location.kind == "folder":
        Path(location.url, key).unlink()
    elif location.kind == "rados":
        with pool(location) as objects:
            objects.remove_object(key)
    else:
        client, bucket, prefix = _bucket(location)
        client.delete_object(Bucket=bucket, Key=prefix + key)


def write(location, name, data):
    if location.kind == "folder":
        Path(location.url, name).parent.mkdir(exist_ok=True)
        Path(location.url, name).write_bytes(data)
    elif location.kind == "rados":
        with pool(location) as objects:
            objects.write_full(name, data)
    else:
        client, bucket, prefix = _bucket(location)
        client.put_object(Bucket=bucket, Key=prefix + name, Body=data)
