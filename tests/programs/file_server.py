"""Serves the folder `served` on loopback, and prints its port. Each request is noted in `requests`,
with its header X-Token.

With the path of a file that holds a key and its certificate, it speaks TLS.
"""

import functools
import http.server
import ssl
import sys


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_request(self, code: object = "", size: object = "") -> None:
        with open("requests", "a", encoding="utf-8") as log:
            print(self.path, self.headers.get("X-Token", ""), file=log)


server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory="served"))
if len(sys.argv) > 1:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
