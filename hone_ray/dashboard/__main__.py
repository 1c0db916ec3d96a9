"""The process that `serve` starts. It ends when its standard input does, so also after kill -9 of the script."""

import json
import os
import socket
import sys
import threading

from hone_ray.dashboard.follower import Follower
from hone_ray.dashboard.launch import Listener
from hone_ray.dashboard.server import answer


def _end_with_script() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


run, descriptor, token = json.loads(sys.stdin.readline())
threading.Thread(target=_end_with_script, daemon=True).start()
answer(Follower(run), Listener(socket.socket(fileno=descriptor), token))
