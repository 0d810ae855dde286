"""Makes a port on this machine feel far away: python wan.py LISTEN TARGET --rtt-ms 30 --mbps 40

Each connection costs one round trip to open; each direction is delayed by half of one and
capped in megabytes a second. Loss, slow start and TLS are not modelled.
"""

import argparse
import contextlib
import queue
import socket
import threading
import time

PIECE_BYTES = 256 * 1024
PIECES_IN_FLIGHT = 32


def carry(source, sink, not_before, delay_s, bytes_per_s):
    wire = queue.Queue(PIECES_IN_FLIGHT)

    def receive():
        wire_is_free = not_before
        with contextlib.suppress(OSError):
            while piece := source.recv(PIECE_BYTES):
                wire_is_free = max(wire_is_free, time.monotonic()) + len(piece) / bytes_per_s
                wire.put((wire_is_free + delay_s, piece))
        wire.put(None)

    threading.Thread(target=receive, daemon=True).start()
    for arrival, piece in iter(wire.get, None):
        time.sleep(max(0, arrival - time.monotonic()))
        with contextlib.suppress(OSError):
            sink.sendall(piece)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def relay(client, target_port, rtt_s, bytes_per_s):
    with client, socket.create_connection(("127.0.0.1", target_port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=carry, args=(server, client, 0, rtt_s / 2, bytes_per_s))
        back.start()
        carry(client, server, time.monotonic() + rtt_s, rtt_s / 2, bytes_per_s)
        back.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("listen", type=int)
    parser.add_argument("target", type=int)
    parser.add_argument("--rtt-ms", type=float, default=30)
    parser.add_argument("--mbps", type=float, default=40)
    args = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", args.listen), backlog=1024)
    while True:
        link = (listener.accept()[0], args.target, args.rtt_ms / 1000, args.mbps * 1e6)
        threading.Thread(target=relay, args=link, daemon=True).start()
