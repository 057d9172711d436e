"""The tutorial's web shop, which has one fault.

shop.py [fixed]   serves prices on 127.0.0.1:8123, or on $PORT
shop.py visit     four customers ask for prices, until the shop closes
"""
import os
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = int(os.environ.get("PORT", "8123"))
prices = {"tea": 3}
prices_lock = threading.Lock()


def ask_supplier() -> int:
    time.sleep(0.2)
    return 4


def refresh_prices() -> None:
    with prices_lock:
        prices["tea"] = ask_supplier()


def refresh_prices_fixed() -> None:
    price = ask_supplier()
    with prices_lock:
        prices["tea"] = price


def keep_fresh() -> None:
    while True:
        time.sleep(0.5)
        (refresh_prices_fixed if "fixed" in sys.argv else refresh_prices)()


def look_up(item: str) -> int:
    with prices_lock:
        return prices[item]


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.send_response_only(204)
        self.send_header("Price", str(look_up("tea")))
        self.end_headers()


def visit() -> None:
    shop = HTTPConnection("127.0.0.1", PORT)
    try:
        while True:
            shop.request("GET", "/tea")
            shop.getresponse().read()
            time.sleep(0.03)
    except ConnectionError:
        pass


if "visit" in sys.argv:
    for _ in range(4):
        threading.Thread(target=visit).start()
else:
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Shop)
    threading.Thread(target=keep_fresh, daemon=True).start()
    print(f"open on port {server.server_port}", flush=True)
    server.serve_forever()
