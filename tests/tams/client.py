"""A TAMS client that holds every response to the specification."""

import json
import uuid
from urllib.parse import quote

from tests.api.remote import http
from tests.tams.coverage import called

VIDEO, AUDIO, DATA, MULTI = (f"urn:x-nmos:format:{kind}" for kind in ("video", "audio", "data", "multi"))
NO_BODY = object()


def new_id():
    return str(uuid.uuid4())


def video(**fields):
    essence = {"frame_width": 1920, "frame_height": 1080, "frame_rate": {"numerator": 25}}
    technical = {"format": VIDEO, "codec": "video/h264", "container": "video/mp2t"}
    return {"id": new_id(), "source_id": new_id(), **technical, "essence_parameters": essence, **fields}


def multi(*members, **fields):
    collection = [{"id": member["id"], "role": f"part {n}"} for n, member in enumerate(members)]
    return {"id": new_id(), "source_id": new_id(), "format": MULTI, "flow_collection": collection, **fields}


def second(n):
    return f"[{n}:0_{n + 1}:0)"


def object_path(object_id):
    return f"/objects/{quote(object_id, safe='')}"


def ids(documents):
    return [document["id"] for document in documents]


class Tams:
    def __init__(self, service, spec):
        self.service = service
        self.spec = spec
        self._headed = set()

    def request(self, method, path, body=NO_BODY, query=None):
        response = http().request(
            method,
            path if path.startswith("http") else self.service.url + path,
            content=None if body is NO_BODY else json.dumps(body),
            params=query or None,
            # The BBC's example clients send these whether or not the service asks.
            auth=("user", "password"),
            headers={"content-type": "application/json"},
        )
        operation = self.spec.operation_at(method, response.request.url.raw_path.decode().partition("?")[0])
        self._check(operation, response)
        if response.is_success:
            called.add(operation)
        if method == "GET" and (operation, response.status_code) not in self._headed:
            self._headed.add((operation, response.status_code))
            head = self.request("HEAD", path, query=query)
            assert (head.status_code, head.content) == (response.status_code, b"")
            assert head.headers.keys() == response.headers.keys()
        return response

    def _check(self, operation, response):
        status, described = response.status_code, self.spec.operations[operation]["responses"]
        # The spec leaves 400 out of some lists, though their queries too can be malformed.
        assert str(status) in described or status == 400, f"{operation} gave {status}: {response.text}"
        if operation.startswith("HEAD"):
            return
        reply = described.get(str(status), {})
        if status >= 400:
            self.spec.check(response.json(), "error")
        elif content := reply.get("content", {}).get("application/json"):
            assert response.headers["content-type"] == "application/json"
            self.spec.check(response.json(), content["schema"])
        for name, header in reply.get("headers", {}).items():
            if name in ("Link", "X-Paging-NextKey"):
                assert ("link" in response.headers) == ("x-paging-nextkey" in response.headers)
            elif schema := header.get("schema"):
                text = response.headers[name]
                self.spec.check(
                    json.loads(text) if schema.get("type") in ("integer", "boolean") else text, schema
                )

    def send(self, method, path, body=NO_BODY, status=204, **query):
        response = self.request(method, path, body, query)
        assert response.status_code == status, f"{response.status_code}: {response.text[:500]}"
        return response.json() if response.content else None

    def get(self, path, **query):
        return self.send("GET", path, status=200, **query)

    def put(self, path, body, status=204):
        return self.send("PUT", path, body, status)

    def post(self, path, body=NO_BODY, status=201):
        return self.send("POST", path, body, status)

    def delete(self, path, **query):
        return self.send("DELETE", path, **query)

    def refuses(self, expected, method, path, body=NO_BODY, naming="", **query):
        response = self.request(method, path, body, query)
        assert response.status_code == expected, f"{response.status_code}: {response.text[:500]} for {body}"
        assert naming in response.json()["summary"], f"{response.text} for {body}"

    def pages(self, path, **query):
        """Follows the links, and checks that the page keys lead the same way."""
        found = [self.request("GET", path, query=query)]
        while link := found[-1].links.get("next"):
            by_key = self.request("GET", path, query=query | {"page": found[-1].headers["x-paging-nextkey"]})
            found.append(self.request("GET", link["url"]))
            assert by_key.headers["x-paging-count"] == found[-1].headers["x-paging-count"] != "0"
        assert {page.status_code for page in found} == {200}
        return found

    def listed(self, path, **query):
        """The ids in a list, two to a page."""
        pages = [page.json() for page in self.pages(path, limit=2, **query)]
        assert all(len(page) == 2 for page in pages[:-1])
        return [item["id"] for page in pages for item in page]

    def create(self, document):
        return TamsFlow(self, self.put(f"/flows/{document['id']}", document, 201))


class TamsFlow(dict):
    """A flow's document as it was created."""

    def __init__(self, tams, document):
        super().__init__(document)
        self.tams = tams
        self.id = document["id"]
        self.path = f"/flows/{self.id}"
        self.source_path = f"/sources/{document['source_id']}"

    def upload(self, data=b"media", **asked):
        (allocated,) = self.tams.post(f"{self.path}/storage", asked or {"limit": 1})["media_objects"]
        target = allocated["put_url"]
        http().put(
            target["url"], content=data, headers={"content-type": target["content-type"]}
        ).raise_for_status()
        return allocated["object_id"]

    def register(self, object_id, timerange, **fields):
        self.tams.post(f"{self.path}/segments", {"object_id": object_id, "timerange": timerange, **fields})
        return object_id

    def add(self, timerange, data=b"media", **fields):
        return self.register(self.upload(data), timerange, **fields)

    def fill(self, count):
        """A segment for each second, all on one object."""
        object_id = self.upload()
        posts = [
            {"object_id": object_id, "timerange": second(n), "ts_offset": f"{n}:0"} for n in range(count)
        ]
        self.tams.post(f"{self.path}/segments", posts)

    def refuses(self, naming, object_id, timerange, **fields):
        segment = {"object_id": object_id, "timerange": timerange, **fields}
        self.tams.refuses(400, "POST", f"{self.path}/segments", segment, naming)

    def segments(self, **query):
        return self.tams.get(f"{self.path}/segments", **query)

    def timeranges(self, **query):
        return [segment["timerange"] for segment in self.segments(accept_get_urls="", **query)]

    def extent(self, **query):
        return self.tams.get(self.path, include_timerange=True, **query)["timerange"]


def fetched(holder):
    """The bytes at a segment's or an object's URLs, which must all agree."""
    (data,) = {http().get(entry["url"]).raise_for_status().content for entry in holder["get_urls"]}
    return data
