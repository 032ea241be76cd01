"""Talks to an echoing server through Python's ssl: twice, so that the second may resume."""

import socket
import ssl
import sys

context = ssl.create_default_context(cafile="ca.pem")
context.load_cert_chain("client.pem", "client.key")
context.set_alpn_protocols(["echo"])
session = None
for _ in range(2):
    plain = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    with context.wrap_socket(plain, server_hostname="localhost", session=session) as tls:
        tls.sendall(b"ping")
        answer = tls.makefile().read(4)
        print(answer, tls.version(), tls.selected_alpn_protocol(), tls.session_reused)
        session = tls.session
