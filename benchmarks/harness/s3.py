"""A real S3 server, moto's, on this machine."""

import socket
import subprocess
import sys
import time
from pathlib import Path

KEYS = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_DEFAULT_REGION": "us-east-1"}
BUCKET = "runs"
_SERVE = """
import sys
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import run_simple

s3_backends[DEFAULT_ACCOUNT_ID]["aws"].create_bucket(sys.argv[3], "us-east-1")
run_simple(sys.argv[1], int(sys.argv[2]), create_backend_app("s3"), threaded=True)
"""


class Server:
    """`start` starts a command, by default on this host. The log has a line for each request."""

    def __init__(
        self, log: Path, address="127.0.0.1", start=lambda *command, **more: subprocess.Popen(command, **more)
    ):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.environment = {**KEYS, "AWS_EC2_METADATA_DISABLED": "true"}
        self.environment["AWS_ENDPOINT_URL"] = f"http://{address}:{self.port}"
        self._log = log
        with log.open("w") as file:
            command = sys.executable, "-u", "-c", _SERVE, address, str(self.port), BUCKET
            self.process = start(*command, stdout=file, stderr=file)
        while "Running on" not in log.read_text():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.1)

    @property
    def requests(self):
        return self._log.read_text().count(" HTTP/1.1")

    def close(self):
        self.process.kill()
        self.process.wait()
