"""The top folder of the mount, which has a name for each flow."""

import stat
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import partial

from framewell import Client
from framewell.mount.dates import changed_ns
from framewell.mount.listing import Listing, list_flows
from framewell.mount.movie import Described, Movies, describe
from framewell.mount.names import Names, Shown
from framewell.mount.nodes import File, Folder, Node, Unopened
from framewell.mount.refreshed import Refreshed
from framewell.mount.sequence import Sequence
from framewell.mount.tree import Tree
from framewell.transport.workers import spawn

_FEW_FLOWS = 2000
"""Up to so many are all listed every time. Of more, only the latest are, but for once a minute."""
_DESCRIBED_AHEAD = 16
_MOST_FOLDERS, _MOST_FILES = 256, 1_000_000


class Top(Folder):
    def __init__(self, client: Client) -> None:
        self.modified_ns = time.time_ns()
        self._client = client
        self._all = Refreshed[Listing](lambda _: list_flows(client), every=60)
        self._names = Refreshed(self._name_flows, every=5)
        self._named_from: object = None
        self._descriptions, self._movies = _Descriptions(client), Movies(client)
        self._folders = _Folders(client)

    def names(self) -> Iterator[tuple[str, int]]:
        shown = self._named(newest=True).by_name
        return ((name, stat.S_IFREG if one.kind == "movie" else stat.S_IFDIR) for name, one in shown.items())

    def child(self, name: str) -> Node | None:
        if name.startswith("."):  # No flow is named so, and shells and file browsers keep asking.
            return None
        names = self._named()
        shown = names.find(name) or (names := self._named(newest=True)).find(name)
        if shown is None:
            return None
        if shown.kind != "movie":
            return _FlowFolder(self._folders, shown)
        described = self._descriptions.of(shown, names)
        if described.suffix != shown.suffix:
            return None
        opening = partial(self._open_movie, shown)
        return Unopened(described.size, described.modified_ns, opening, described.is_exact)

    def _open_movie(self, shown: Shown) -> File:
        file = self._movies.open(shown.id, shown.suffix)
        self._descriptions.put(shown, Described(shown.suffix, file.size, file.modified_ns))
        return file

    def _named(self, *, newest: bool = False) -> Names:
        if self._all.last is None:
            self._all.get()  # Apart, or its duration would put off the next look for new flows.
        return self._names.get(newest=newest)

    def _name_flows(self, last: Names | None) -> Names:
        has_few = self._all.last is None or len(self._all.last.rows) <= _FEW_FLOWS
        listing = self._all.get(newest=has_few)
        latest = None if has_few else list_flows(self._client, since=listing)
        sources = listing, latest, self._descriptions.renamed
        if last and sources == self._named_from:
            return last
        if latest:
            listing = Listing(listing.rows | latest.rows, listing.originals | latest.originals, 0)
        names = Names(listing, self._descriptions.suffix_of)
        self._descriptions.keep_only(listing.rows)
        if last and names.by_name.keys() != last.by_name.keys():
            self.modified_ns = time.time_ns()
        self._named_from = sources
        return names


class _Descriptions:
    """The sizes of movies. Each is asked for once, until the listing shows that the movie has changed."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, tuple[int, Described]] = {}
        self._asking: dict[str, Future[Described]] = {}
        self._last_place = -1
        self._lock = threading.Lock()
        self.renamed = 0
        """How often a movie has turned out to need another suffix than it was listed with."""

    def of(self, shown: Shown, names: Names) -> Described:
        with self._lock:
            # `ls -l` and file browsers ask about one name after another.
            place = names.places.get(shown.id, -1)
            if place == self._last_place + 1:
                for later in names.movies[place + 1 : place + 1 + _DESCRIBED_AHEAD]:
                    if not self._recall(later):
                        self._ask(later)
            self._last_place = place
            known = self._recall(shown) or self._ask(shown)
        return known if isinstance(known, Described) else known.result()

    def put(self, shown: Shown, described: Described) -> None:
        with self._lock:
            self._known[shown.id] = shown.changed_ns, described

    def suffix_of(self, shown: Shown) -> str:
        return (self._recall(shown) or shown).suffix

    def keep_only(self, ids: Iterable[str]) -> None:
        with self._lock:
            self._known = {id: self._known[id] for id in ids if id in self._known}

    def _recall(self, shown: Shown) -> Described | None:
        changed, described = self._known.get(shown.id, (None, None))
        return described if changed == shown.changed_ns else None

    def _ask(self, shown: Shown) -> Future[Described]:
        if shown.id not in self._asking:
            self._asking[shown.id] = spawn(self._describe, shown)
        return self._asking[shown.id]

    def _describe(self, shown: Shown) -> Described:
        try:
            described = describe(self._client, shown)
            with self._lock:
                self._known[shown.id] = shown.changed_ns, described
                self.renamed += described.suffix != shown.suffix
            return described
        finally:
            with self._lock:
                del self._asking[shown.id]


_Contents = tuple[int, Sequence | Tree]
"""With when the flow last changed."""


class _Folders:
    """The contents of the sequences and trees that were last used."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._kept: OrderedDict[str, Refreshed[_Contents]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, shown: Shown, *, newest: bool = False) -> Folder:
        with self._lock:
            if shown.id not in self._kept:
                self._kept[shown.id] = Refreshed(partial(self._load, shown), every=1)
            self._kept.move_to_end(shown.id)
            kept = self._kept[shown.id]
        _, contents = kept.get(newest=newest)
        return contents.top() if isinstance(contents, Tree) else contents

    def _load(self, shown: Shown, last: _Contents | None) -> _Contents:
        flow = self._client.flow(shown.id)
        if last and last[0] == changed_ns(flow.metadata):
            return last
        contents = Tree(flow) if shown.kind == "tree" else Sequence(flow)
        with self._lock:
            others = {id: kept.last[1].weight if kept.last else 0 for id, kept in self._kept.items()}
            others.pop(shown.id, None)
            total = contents.weight + sum(others.values())
            for id, weight in others.items():
                if total > _MOST_FILES or len(self._kept) > _MOST_FOLDERS:
                    del self._kept[id]
                    total -= weight
        return changed_ns(flow.metadata), contents


class _FlowFolder(Folder):
    """A sequence or a tree. Its `stat` needs no request."""

    def __init__(self, folders: _Folders, shown: Shown) -> None:
        self._folders, self._shown, self.modified_ns = folders, shown, shown.changed_ns

    def names(self) -> Iterable[tuple[str, int]]:
        return self._folders.get(self._shown, newest=True).names()

    def child(self, name: str) -> Node | None:
        return self._folders.get(self._shown).child(name) or self._folders.get(
            self._shown, newest=True
        ).child(name)
