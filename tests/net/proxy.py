"""An upstream proxy for the tests: proxy.py ROOT PROTOCOL PORT, where PROTOCOL is https or socks.
It leads only to the origin on PORT, and logs what it is asked to ROOT/log.proxy."""

import asyncio
import ssl
import sys

root, protocol, port = sys.argv[1:]


def log(asked):
    with open(f"{root}/log.proxy", "wb") as file:
        file.write(asked)


async def counted(reader):
    return await reader.readexactly((await reader.readexactly(1))[0])


async def socks(reader, writer):
    await reader.readexactly(1)
    await counted(reader)
    writer.write(b"\5\2")
    await reader.readexactly(1)
    login = await counted(reader) + b":" + await counted(reader)
    writer.write(b"\1\0")
    await reader.readexactly(4)
    name = await counted(reader)
    await reader.readexactly(2)
    writer.write(b"\5\0\0\1" + bytes(6))
    return login + b"@" + name, b""


async def https(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"CONNECT"):
        return head, head
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return head, b""


async def copy(reader, writer):
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()
    writer.close()


async def serve(reader, writer):
    asked, first = await (socks if protocol == "socks" else https)(reader, writer)
    log(asked)
    from_origin, to_origin = await asyncio.open_connection("127.0.0.1", port)
    to_origin.write(first)
    await asyncio.gather(copy(reader, to_origin), copy(from_origin, writer), return_exceptions=True)


async def main():
    tls = None
    if protocol == "https":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(f"{root}/server.pem")
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
