"""nginx in front of a service, ending TLS, with the service under a path prefix."""

import getpass

from tests.servers.certificates import Certificates
from tests.servers.process import Process, Server, free_port
from tests.servers.programs import require

_CONFIGURATION = """
daemon off; user {user}; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path body;
    fastcgi_temp_path body; uwsgi_temp_path body; scgi_temp_path body;
    server {{
        listen 127.0.0.1:{port} ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location /footage/ {{ proxy_pass http://127.0.0.1:{upstream}/; proxy_set_header Host $http_host; }}
    }}
}}
"""


class TlsProxy(Server):
    """Give the service the port `upstream`, and `url` as its FRAMEWELL_PUBLIC_URL."""

    def __init__(self):
        self._program = require("nginx")
        super().__init__()
        self.upstream, self._port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{self._port}/footage"

    def start(self):
        Certificates(self.directory)
        text = _CONFIGURATION.format(user=getpass.getuser(), port=self._port, upstream=self.upstream)
        (self.directory / "nginx.conf").write_text(text)
        command = [self._program, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]
        self.process = Process(command, self.directory / "log")
        self.process.wait_until((self.directory / "nginx.pid").exists)
        return self
