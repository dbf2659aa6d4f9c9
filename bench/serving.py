"""A service for a benchmark, on loopback."""

import socket
import subprocess
import sys

import scaleclust as sc

COMMAND = (sys.executable, "-m", "scaleclust")


class Served:
    def __init__(self, folder: str, *flags: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = sc.ServiceClient(self.url, patience=120)
        self._folder, self._flags = folder, flags

    def __enter__(self) -> "Served":
        command = [*COMMAND, "serve", f"--port={self.port}", "--quiet", *self._flags]
        self._process = subprocess.Popen(command, cwd=self._folder)
        next(self.client.jobs(), None)
        return self

    def kill_and_restart(self) -> None:
        self._process.kill()
        self._process.wait()
        self.__enter__()

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()
