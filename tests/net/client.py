"""Clients that know nothing of proxies: client.py KIND URL [HEADER]."""

import socket
import ssl
import sys
import urllib.parse

kind, url, *headers = sys.argv[1:]
url = urllib.parse.urlsplit(url)
stream = socket.create_connection((url.hostname, url.port), timeout=60)
if url.scheme == "https":
    stream = ssl.create_default_context(cafile="ca.pem").wrap_socket(
        stream, server_hostname=url.hostname
    )
reader = stream.makefile("rb")


def request(method, *more):
    lines = [f"{method} {url.path} HTTP/1.1", f"Host: {url.netloc}", *headers, *more, "", ""]
    stream.sendall("\r\n".join(lines).encode())
    print(reader.readline().split()[1].decode())
    while reader.readline().strip():
        pass


if kind == "websocket":
    request(
        "GET", "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Key: " + "A" * 22 + "=="
    )
    stream.sendall(b"\x81\x84\0\0\0\0ping")
    print(reader.read(6)[2:].decode())
elif kind == "chunks":
    # Each chunk waits for the last one's echo, so any buffering hangs.
    request("POST", "Transfer-Encoding: chunked")
    for word in (b"one", b"two"):
        stream.sendall(b"3\r\n" + word + b"\r\n")
        print(reader.read(8).split()[1].decode())
elif kind == "raw":
    print(reader.readline().decode(), end="")
    stream.sendall(b"raw bytes")
    stream.shutdown(socket.SHUT_WR)
    print(reader.read().decode())
