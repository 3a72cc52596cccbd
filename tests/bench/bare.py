"""Sends each `METHOD PATH [BODY]` line of its input to Nomad, and prints how long that took."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

pool = urllib3.connection_from_url(os.environ["NOMAD_ADDR"], maxsize=8)


def send(line):
    method, path, *body = line.split(" ", 2)
    headers = {"X-Nomad-Token": os.environ["NOMAD_TOKEN"]}
    reply = pool.urlopen(method, f"/v1/{path}", "".join(body) or None, headers)
    assert reply.status == 200, reply.data


lines = sys.stdin.read().splitlines()
began = time.perf_counter()
with ThreadPoolExecutor(8) as workers:
    list(workers.map(send, lines))
print(time.perf_counter() - began)
