"""A token function in other processes. tests/js/scenarios.py has what both SDKs do with one."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from framewell import Client, Flow
from tests.servers import Service

TOKEN = "a-token-that-is-long-enough-for-tests"


@pytest.fixture(scope="module")
def url():
    with Service(env={"FRAMEWELL_ADMIN_TOKEN": TOKEN}) as service:
        yield service.url


def test_a_pickle_has_the_function_and_not_its_token(url, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    flow = Client(url, token=(tmp_path / "token").read_text).create_flow()
    pickled = pickle.dumps(flow)
    assert TOKEN.encode() not in pickled
    assert pickle.loads(pickled).frame_count() == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_while_its_parent_waits_for_a_token_gets_its_own(url):
    parent, asking, forked = os.getpid(), threading.Event(), threading.Event()

    def token():
        if os.getpid() == parent:
            asking.set()
            forked.wait()
        return TOKEN

    client = Client(url, token=token)
    child = multiprocessing.get_context("fork").Process(target=client.flows, daemon=True)
    with ThreadPoolExecutor() as threads:
        listing = threads.submit(client.flows, label="none")
        asking.wait()
        child.start()
        child.join(60)
        forked.set()
    assert (child.exitcode, listing.result()) == (0, [])


def test_a_large_body_that_is_refused_before_it_is_sent_gets_a_fresh_token(url):
    tokens = ["stale", TOKEN]
    client = Client(url, token=lambda: tokens.pop(0), transfer="proxy", retry_for=0)
    flow = Flow(client, Client(url, token=TOKEN).create_flow().metadata)
    flow.put("0:0", bytes(32 << 20))
    assert flow.summary().bytes == 32 << 20


def test_a_token_of_another_type_is_refused():
    with pytest.raises(TypeError, match="a string, or a function"):
        Client(token=b"bytes")
