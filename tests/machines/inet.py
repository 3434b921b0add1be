"""Each function is one check. `inet.rs` runs it unconfined, and in `basic` isolation."""

import asyncio
import ctypes
import errno
import os
import select
import socket
import struct
import sys
import threading
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOL_SOCKET

libc = ctypes.CDLL(None, use_errno=True)
FAMILIES = [(AF_INET, "127.0.0.1", "0.0.0.0"), (AF_INET6, "::1", "::")]


def error(action, *arguments):
    try:
        action(*arguments)
    except OSError as failure:
        return failure.errno


def udp(family=AF_INET):
    made = socket.socket(family, SOCK_DGRAM)
    made.settimeout(60)
    return made


def free_port():
    with socket.create_server(("::", 0), family=AF_INET6, dualstack_ipv6=True) as probe:
        return probe.getsockname()[1]


def as_docker(*command):
    """Runs `command` under a filter that refuses pidfd_getfd."""
    steps = [
        (0x20, 0, 0, 0),
        (0x15, 0, 1, 438),
        (6, 0, 0, 0x50000 | errno.EPERM),
        (6, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
    os.execvp(command[0], command)


def options_and_epoll():
    for family, near, _ in FAMILIES:
        server, client, poll = socket.socket(family), socket.socket(family), select.epoll()
        for each in server, client:
            each.setsockopt(SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 77)
        poll.register(server, select.EPOLLIN)
        poll.register(client, select.EPOLLOUT)
        server.bind((near, 0))
        server.listen()
        client.setblocking(False)
        client.bind((near, 0))
        assert client.connect_ex(server.getsockname()) in (0, errno.EINPROGRESS)
        select.select([server], [], [], 60)
        assert dict(poll.poll(60)) == {
            server.fileno(): select.EPOLLIN,
            client.fileno(): select.EPOLLOUT,
        }
        for each in server, client, server.accept()[0]:
            assert each.getsockopt(SOL_SOCKET, socket.SO_KEEPALIVE)
            assert each.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 77
        assert client.getsockopt(SOL_SOCKET, socket.SO_ERROR) == 0


def names():
    for family, near, anywhere in FAMILIES:
        for ip in near, anywhere:
            port = free_port()
            with socket.create_server((ip, port), family=family) as server:
                client = socket.create_connection((near, port))
                accepted, peer = server.accept()
                assert server.getsockname()[:2] == (ip, port)
                assert client.getpeername()[:2] == accepted.getsockname()[:2] == (near, port)
                assert peer == accepted.getpeername() == client.getsockname() and peer[0] == near
                assert error(client.connect, (near, port)) == errno.EISCONN
                assert error(socket.socket(family).bind, (near, port)) == errno.EADDRINUSE
            assert error(socket.create_connection, (near, port)) == errno.ECONNREFUSED
            socket.create_server((ip, port), family=family).close()
            client.close()
            assert accepted.recv(1) == b""
    assert error(socket.socket().getpeername) == errno.ENOTCONN


def families():
    port = free_port()
    with socket.create_server(("::", port), family=AF_INET6, dualstack_ipv6=True) as server:
        for ip, seen in ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1"):
            client = socket.create_connection((ip, port))
            assert server.accept()[0].getsockname()[:2] == (seen, port)
        assert error(socket.socket().bind, ("0.0.0.0", port)) == errno.EADDRINUSE
    port = free_port()
    _six = socket.create_server(("::", port), family=AF_INET6)
    assert error(socket.create_connection, ("127.0.0.1", port)) == errno.ECONNREFUSED
    four = socket.create_server(("0.0.0.0", port))
    # As Java does it.
    client = socket.socket(AF_INET6)
    client.connect(("::ffff:127.0.0.1", port))
    four.accept()
    assert client.getpeername()[:2] == ("::ffff:127.0.0.1", port)
    unbound = socket.socket()
    unbound.listen()
    socket.create_connection(("127.0.0.1", unbound.getsockname()[1]))


def crowd():
    """More connections than the broker remembers, and a burst beyond the queue that was asked for."""
    port = free_port()
    server = socket.create_server(("127.0.0.1", port), backlog=100)
    first = socket.create_connection(("127.0.0.1", port))
    accepted = server.accept()
    for _ in range(2500):
        with socket.create_connection(("127.0.0.1", port)):
            os.close(libc.accept(server.fileno(), None, None))
    assert first.getpeername() == accepted[0].getsockname() == ("127.0.0.1", port)

    async def main():
        await asyncio.start_server(lambda _, writer: writer.close(), sock=server, backlog=100)
        await asyncio.gather(*[asyncio.open_connection("127.0.0.1", port) for _ in range(150)])

    asyncio.run(main())


def require_gone_with_the_close(make):
    """An entry in an epoll set lasts until the socket's last descriptor is closed, in any process."""
    poll = select.epoll()
    for _ in range(100):
        with make() as made:
            poll.register(made)
        assert not poll.poll(0)


def closing():
    server = socket.socket(socket.AF_UNIX)
    server.bind(f"\0closing-{os.getpid()}")
    server.listen()

    def connected():
        made = socket.socket(socket.AF_UNIX)
        made.connect(server.getsockname())
        return made

    require_gone_with_the_close(connected)
    require_gone_with_the_close(udp)


def closing_unconnected():
    require_gone_with_the_close(socket.socket)


def datagrams():
    for family, near, anywhere in FAMILIES:
        for ip, port in (near, free_port()), (anywhere, 0):
            server, client = udp(family), udp(family)
            server.bind((ip, port))
            assert server.getsockname()[0] == ip and port in (0, server.getsockname()[1])
            there = (near, server.getsockname()[1])
            assert error(udp(family).bind, there) == errno.EADDRINUSE
            assert client.sendto(b"ask", there) == 3
            data, sender = server.recvfrom(9)
            assert (data, sender[:2]) == (b"ask", (near, client.getsockname()[1]))
            assert server.sendmsg([b"ans", b"", b"wer"], [], 0, sender) == 6
            data, sender = client.recvfrom(9)
            assert (data, sender[:2]) == (b"answer", there)
            assert error(client.send, b"x") == errno.EDESTADDRREQ
            assert error(client.sendto, bytes(70000), there) == errno.EMSGSIZE
            client.connect(there)
            assert client.getpeername()[:2] == there and client.getsockname()[0] == near
            client.send(b"a")
            os.write(client.fileno(), b"b")
            client.sendmsg([b""])
            assert send_many(client, b"cd", b"") == 2
            assert [server.recv(9) for _ in range(4)] == [b"a", b"b", b"", b"cd"]
            # A connected socket hears only its peer.
            udp(family).sendto(b"stranger", client.getsockname())
            server.sendto(b"peer", client.getsockname())
            assert client.recv(9) == b"peer"


def send_many(sender, data, address):
    """sendmmsg with one message. Returns the count of bytes that went."""
    data, name = ctypes.create_string_buffer(data, len(data)), ctypes.create_string_buffer(address)
    part = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), len(data)))
    fields = ctypes.addressof(name) if address else 0, len(address), ctypes.addressof(part), 1
    header = ctypes.create_string_buffer(struct.pack("PIPN", *fields), 64)
    if libc.sendmmsg(sender.fileno(), header, 1, 0) == 1:
        return struct.unpack_from("I", header, 56)[0]


def inet(port):
    return struct.pack("H", AF_INET) + struct.pack(">H", port) + bytes([127, 0, 0, 1]) + bytes(8)


def send_to_host(port):
    """By every call, from descriptors that the broker does not hear of, and while both change."""
    port = int(port)
    for family, ip in (AF_INET, "127.0.0.1"), (AF_INET6, "::1"), (AF_INET6, "::ffff:127.0.0.1"):
        sender = udp(family)
        for each in sender, sender.dup():
            error(each.sendto, b"x", (ip, port))
            error(each.sendmsg, [b"x"], [], 0, (ip, port))
            error(each.sendmsg, [b"x"], [], socket.MSG_EOR, (ip, port))
            send_many(each, b"x", inet(port))
            error(each.connect, (ip, port))
            error(each.send, b"x")
            error(os.writev, each.fileno(), [b"x"])
    ours, sender, other = udp(), udp(), socket.socket(socket.AF_UNIX)
    ours.bind(("127.0.0.1", 0))
    address, slot, over = ctypes.create_string_buffer(16), os.dup(other.fileno()), threading.Event()
    both = (inet(ours.getsockname()[1]), other), (inet(port), sender), (inet(port), other)

    def flip():
        while not over.is_set():
            for name, each in both:
                ctypes.memmove(address, name, 16)
                libc.dup2(each.fileno(), slot)

    flipper = threading.Thread(target=flip)
    flipper.start()
    for _ in range(1000):
        for fd in slot, sender.fileno():
            libc.sendto(fd, b"x", 1, 0, address, 16)
        libc.connect(slot, address, 16)
        libc.write(slot, b"x", 1)
    over.set()
    flipper.join()


def share_ports(port):
    """The host has `port` for TCP and UDP, on every address."""
    there = ("127.0.0.1", int(port))
    for ip in "127.0.0.1", "::1":
        assert error(socket.create_connection, (ip, there[1])) == errno.ECONNREFUSED
    server = socket.create_server(there)
    client = socket.create_connection(there)
    server.accept()
    server, client = udp(), udp()
    server.bind(there)
    client.connect(there)
    client.send(b"ask")
    server.sendto(b"answer", server.recvfrom(9)[1])
    data, sender = client.recvfrom(9)
    client.sendto(b"again", sender)
    assert (data, server.recv(9)) == (b"answer", b"again")


def outlive_a_port():
    """Closes a socket of each kind, and calls it again once the host has its real port."""
    for server in socket.create_server(("127.0.0.1", 0)), udp():
        is_tcp = server.type == socket.SOCK_STREAM
        if not is_tcp:
            server.bind(("127.0.0.1", 0))
        there, inode = server.getsockname(), str(os.fstat(server.fileno()).st_ino)
        with open("/proc/net/tcp" if is_tcp else "/proc/net/udp") as table:
            rows = [row.split() for row in table]
        server.close()
        print(next(int(row[1][-4:], 16) for row in rows if row[9] == inode), flush=True)
        input()
        error(socket.create_connection, there) if is_tcp else udp().sendto(b"x", there)


def sit_beside(port):
    """Moves a listener for both families to the host's `port` of 127.0.0.1, for IPv6 only."""
    server = socket.create_server(("::", 0), family=AF_INET6, dualstack_ipv6=True)
    there = ("127.0.0.1", server.getsockname()[1])
    server.shutdown(socket.SHUT_RD)
    server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    # IP_LOCAL_PORT_RANGE, from Linux 6.3.
    error(server.setsockopt, socket.IPPROTO_IP, 51, struct.pack("HH", int(port), int(port)))
    server.listen()
    error(socket.create_connection, there)


def full_queue():
    """No attempt may stay pending, since the host could have the port by the time it is repeated."""
    server = socket.create_server(("127.0.0.1", 0))
    # With IP_MINTTL it drops every attempt, as it would if its queue were full.
    server.setsockopt(socket.IPPROTO_IP, 21, 255)
    for blocking in True, False:
        client = socket.socket()
        client.setblocking(blocking)
        assert client.connect_ex(server.getsockname()) not in (0, errno.EINPROGRESS)
        assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b"\7", "not closed"


def risky_options():
    group = socket.inet_aton("239.1.2.3") + socket.inet_aton("127.0.0.1")
    print(
        error(udp().setsockopt, socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group) is None,
        error(socket.socket().setsockopt, socket.IPPROTO_TCP, 30, 1) is None,
    )


def interfaces():
    assert "lo" in dict(socket.if_nameindex()).values()
    assert libc.getifaddrs(ctypes.byref(ctypes.c_void_p())) == 0


globals()[sys.argv[1]](*sys.argv[2:])
