"""pooled.py: answers the clients of service.c from a pool of threads, as threaded servers do."""

import select
import socket
from concurrent.futures import ThreadPoolExecutor

listener = socket.socket(socket.AF_UNIX)
listener.bind("service.socket")
listener.listen()
poller, pool = select.epoll(), ThreadPoolExecutor(3)
poller.register(listener, select.EPOLLIN)
clients: dict[int, socket.socket] = {}
print("ready", flush=True)
while True:
    for number, _ in poller.poll():
        if number == listener.fileno():
            client = listener.accept()[0]
            clients[client.fileno()] = client
            poller.register(client, select.EPOLLIN)
        elif clients[number].recv(1):
            pool.submit(clients[number].send, b"!")
        else:
            clients.pop(number).close()
