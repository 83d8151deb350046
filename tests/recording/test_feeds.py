"""What `framewell record` is told, rightly and wrongly."""

import pytest

from framewell.media.recording.feeds import Feed, read_feeds

URL = "rtsp://admin:s3cret@127.0.0.1:1/live"
DOOR = f'label = "door"\nurl = "{URL}"\n'


def read(tmp_path, text, **options):
    (tmp_path / "feeds.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_feeds(tmp_path / "feeds.toml", options)


@pytest.mark.parametrize(
    "text",
    [
        f'keep = "7d"\n[[feed]]\n{DOOR}',
        f'\ufeffkeep = "1d"\n[[feeds]]\n{DOOR}Keep = "7 days"\n'.replace("\n", "\r\n"),
        f'[feed]\n{DOOR}keep = "1w"',
        f'[[feed]]\nlabel = "door\xa0"\nurl = "{URL}"\nkeep = "7\xa0d"',
        f'[feeds.door]\nURL = " RTSP{URL[4:]} "\nkeep = "168h"',
    ],
)
def test_a_feed_may_be_written_in_several_ways(text, tmp_path):
    assert read(tmp_path, text, keep=5, segment=2) == ([Feed("door", URL, 7 * 86400, 2)], [])


@pytest.mark.parametrize(
    ("entry", "finding"),
    [
        (DOOR, "An earlier feed has the label 'door'"),
        (f'url = "{URL}"', "needs a label"),
        (f'label = "{URL}"\nurl = "yard"', "label: It cannot be a URL"),
        ('label = "yard"\nurl = "admin:s3cret@127.0.0.1/live"', "must begin with rtsp://"),
        ('label = "yard"\nurl = "rtsp://admin:s3cret/2@127.0.0.1/live"', "%2F"),
        (f'label = "yard"\nurl = "{URL}"\nkeep = 7', "keep: It needs a clear unit"),
        (f'label = "yard"\nurl = "{URL}"\nkeep = "6M"', "keep: It needs a clear unit"),
        (f'label = "yard"\nurl = "{URL}"\npassword = "s3cret"', "'password' is not a setting"),
    ],
)
def test_a_bad_feed_is_named_and_the_rest_are_kept(entry, finding, tmp_path):
    feeds, [problem] = read(tmp_path, f"[[feed]]\n{DOOR}[[feed]]\n{entry}")
    assert feeds == [Feed("door", URL)]
    assert problem.startswith("Feed 2 of") and finding in problem
    assert "s3cret" not in problem


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (f"[[feed]]\nurl = {URL}\n", "line 2"),
        (f"[[feed]]\n{DOOR}".encode("utf-16"), "not UTF-8"),
        (DOOR, "lists no feeds"),
        (f'kep = "7d"\n[[feed]]\n{DOOR}', "'kep' is not a setting"),
    ],
)
def test_a_bad_file_is_refused(text, finding, tmp_path):
    with pytest.raises(ValueError, match=finding) as refusal:
        read(tmp_path, text)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("words", "finding"),
    [
        (["record", URL], "Give a --label"),
        (["record", URL, URL, "--label", "door"], "Give one URL"),
        (["record", URL, "--label", "door", "--keep", "7"], "--keep: It needs a clear unit"),
        (["record", "srt://127.0.0.1:1?passphrase=s3cret", "--label", "door"], "| framewell record -"),
        (["record", "feeds.toml", "--label", "door"], "Leave out --label"),
        (["ingest", URL], "framewell record"),
    ],
)
def test_wrong_usage_says_the_cure_and_not_the_password(words, finding, framewell):
    said = framewell.fails(*words)
    assert finding in said
    assert "s3cret" not in said
