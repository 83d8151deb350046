"""`python -m tests.api.marking_shortcuts ...`: `serve`, which marks each reply that took the shortcut."""

from framewell_service.commands.serve import serve
from framewell_service.serving.protocol import Connection

_send = Connection._send
Connection._send = lambda self, reply: _send(self, reply._replace(headers=[*reply.headers, (b"short", b"1")]))

if __name__ == "__main__":
    serve()
