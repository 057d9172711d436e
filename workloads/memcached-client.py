"""memcached-client.py SOCKET SECONDS: keeps one request under way on each of eight connections."""

import socket
import sys
import time

links = [socket.socket(socket.AF_UNIX) for _ in range(8)]
for link in links:
    link.connect(sys.argv[1])
start, requests = time.monotonic(), 0
while time.monotonic() < start + float(sys.argv[2]):
    for link in links:
        link.sendall(b"set key 0 0 2\r\nhi\r\n")
    for link in links:
        link.recv(100)
    requests += len(links)
print(f"{requests / (time.monotonic() - start):.0f} ops/sec")
