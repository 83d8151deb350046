"""MediaMTX, which serves as a camera what `ffmpeg` publishes to it."""

import json

from tests.servers.process import Process, Server, free_port
from tests.servers.programs import require


class MediaMTX(Server):
    """Anybody may publish. Reading takes the password."""

    PASSWORD = "s3cret-of-the-camera"

    def __init__(self):
        self._program = require("mediamtx")
        super().__init__()
        self._ports = {"rtsp": free_port(), "rtmp": free_port()}

    def start(self):
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "admin", "pass": self.PASSWORD, "permissions": [{"action": "read"}]},
        ]
        settings = dict.fromkeys(("hls", "webrtc", "srt"), False)
        settings |= {f"{scheme}Address": f"127.0.0.1:{port}" for scheme, port in self._ports.items()}
        settings |= {"rtspTransports": ["tcp"], "authInternalUsers": users, "paths": {"all_others": {}}}
        (self.directory / "mediamtx.yml").write_text(json.dumps(settings))
        self.process = Process([self._program, "mediamtx.yml"], self.directory / "log", {})
        self.process.wait_until(lambda: self.process.log.count("listener opened") >= len(self._ports))
        return self

    def url(self, path, scheme="rtsp", password=PASSWORD):
        address = f"127.0.0.1:{self._ports[scheme]}/{path}"
        if scheme == "rtmp":
            return f"rtmp://{address}?user=admin&pass={password}"
        return f"rtsp://admin:{password}@{address}"

    def output(self, path):
        """The end of an `ffmpeg` command that publishes."""
        return ["-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://127.0.0.1:{self._ports['rtsp']}/{path}"]
