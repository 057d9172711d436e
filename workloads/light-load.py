"""light-load.py SERVER [FAULT]: a postgres, mariadb, redis, memcached or nginx of its own in the
current folder, on a local socket. It prints the server's pid. At the first line of input three
clients start to make a request every 10 ms, and it prints another line. It ends with its input."""

import contextlib
import glob
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable

Ask = Callable[[str], None]

name, fault = sys.argv[1], sys.argv[2:]
folder = os.path.abspath(name)
path = f"{folder}/.s.PGSQL.5432"
os.mkdir(folder)
os.chmod(folder, 0o777)
tools = max(glob.glob("/usr/lib/postgresql/*/bin"), default="/usr/bin")
as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
NGINX = f"""daemon off; pid {folder}/pid; worker_processes 2; events {{}}
http {{ access_log {folder}/access; server {{ listen unix:{path}; return 200 ok; }} }}"""

COMMANDS = {
    "postgres": f"{tools}/postgres -D {folder}/data -k {folder} -c listen_addresses= -F",
    "mariadb": f"mariadbd --no-defaults --datadir={folder} --socket={path} --skip-networking "
    "--skip-grant-tables --innodb-flush-log-at-trx-commit=0",
    "redis": f"redis-server --port 0 --unixsocket {path} --dir {folder} --enable-debug-command yes",
    "memcached": f"memcached -s {path}",
    "nginx": f"/usr/sbin/nginx -e {folder}/errors -c {folder}/nginx.conf",
}
TABLE = ["CREATE TABLE stock (id int PRIMARY KEY, sold int)", "INSERT INTO stock VALUES (1, 0)"]
SELL = "UPDATE stock SET sold = sold + 1 WHERE id = 1"
# What sets it up, a usual request, and the requests of a client that holds the others up.
SCRIPTS = {
    "postgres": (TABLE, SELL, ["BEGIN", SELL, "SELECT pg_sleep(0.2)", "COMMIT"]),
    "mariadb": (
        ["CREATE DATABASE shop", "USE shop", *TABLE],
        SELL.replace("stock", "shop.stock"),
        ["USE shop", "BEGIN", SELL, "SELECT SLEEP(0.2)", "COMMIT"],
    ),
    "redis": (["DEBUG POPULATE 700000"], "GET key:7", ["KEYS nothing*"]),
    "memcached": ([], "get key", []),
    "nginx": ([], "GET / HTTP/1.1\r\nHost: shop\r\n", []),
}


def connect() -> Ask:
    link = socket.socket(socket.AF_UNIX)
    while link.connect_ex(path):
        assert server.poll() is None, f"{name} did not start"
        time.sleep(0.05)

    def exchange(request: bytes, ending: bytes = b"") -> None:
        link.sendall(request)
        reply = link.recv(65536)
        while reply and ending not in reply:
            reply = link.recv(65536)
        if not reply:
            raise ConnectionError(f"{name} hung up")

    def to_postgres(kind: bytes, body: bytes) -> None:
        exchange(kind + struct.pack("!I", 4 + len(body)) + body, b"Z\0\0\0\5")

    def to_mariadb(sequence: int, body: bytes) -> None:
        exchange(struct.pack("<I", len(body) | sequence << 24) + body)

    if name == "postgres":
        try:
            to_postgres(b"", struct.pack("!HH", 3, 0) + b"user\0nobody\0database\0postgres\0\0")
        except ConnectionError:
            return connect()  # It is still starting up.
        return lambda text: to_postgres(b"Q", text.encode() + b"\0")
    if name == "mariadb":
        link.recv(65536)
        to_mariadb(1, struct.pack("<IIB23x", 0x8200, 1 << 24, 8) + b"root\0\0")
        return lambda text: to_mariadb(0, b"\3" + text.encode())
    return lambda text: exchange(text.encode() + b"\r\n")


def repeat(ask: Ask, requests: list[str], pause: float) -> None:
    with contextlib.suppress(OSError):
        while True:
            time.sleep(pause)
            for request in requests:
                ask(request)


with open(f"{folder}/nginx.conf", "w") as conf:
    paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in paths)
    conf.write(NGINX.replace("http {", "http {" + temporary))
quiet = subprocess.DEVNULL
if name == "postgres":
    initdb = [f"{tools}/initdb", "--no-sync", "--auth=trust", f"{folder}/data"]
    subprocess.run(as_nobody + initdb, stdout=quiet, stderr=quiet, check=True)
command = as_nobody + COMMANDS[name].split()
server = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
try:
    setup, usual, harmful = SCRIPTS[name]
    first, *clients = [connect() for _ in range(4)]
    for request in setup:
        first(request)
    print(server.pid, flush=True)
    if sys.stdin.readline():
        loads = [(ask, [usual], 0.01) for ask in clients]
        if fault == ["forgotten"]:
            for request in harmful[:-2]:
                first(request)
        elif fault:
            loads.append((first, harmful, 0.3))
        for load in loads:
            threading.Thread(target=repeat, args=load, daemon=True).start()
        time.sleep(0.2)
        print("loaded", flush=True)
        sys.stdin.read()
finally:
    children = subprocess.run(["pgrep", "-P", str(server.pid)], capture_output=True).stdout
    for pid in [server.pid, *map(int, children.split())]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    server.wait()
