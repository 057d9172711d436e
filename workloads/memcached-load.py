"""memcached-load.py [SECONDS]: a memcached of its own on a local socket, whose workers all store
and fetch the same few keys. With 0 seconds it stays idle for three."""

import getpass
import os
import socket
import subprocess
import sys
import time

CLIENTS = 8
BATCH = b"".join(b"set k%d 0 0 2 noreply\r\nhi\r\n" % (key % 4) for key in range(2000))

seconds = float(sys.argv[1]) if sys.argv[1:] else 2
path = os.path.abspath("memcached.socket")
server = subprocess.Popen(["memcached", "-u", getpass.getuser(), "-s", path, "-t", str(CLIENTS)])
try:
    while not os.path.exists(path):
        time.sleep(0.05)
    links = [socket.socket(socket.AF_UNIX) for _ in range(CLIENTS)]
    for link in links:
        link.connect(path)
    end, batches = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        for link in links:
            link.sendall(BATCH + b"get k0\r\n")
        for link in links:
            link.recv(100)
        batches += CLIENTS
    time.sleep(0 if seconds else 3)
    print(f'{{"stores": {batches * 2000}}}')
finally:
    server.kill()
    server.wait()
    os.remove(path)
