"""Starting and stopping the service."""

import gc
import logging
import socket
from dataclasses import replace

import uvicorn

from scaleclust.core.errors import ParameterError
from scaleclust.engines import ENGINES
from scaleclust.jobs.where import Where
from scaleclust.service.api import create_app
from scaleclust.service.guard import is_loopback
from scaleclust.service.service import Service
from scaleclust.service.settings import Settings


def serve(settings: Settings, where: Where) -> None:
    """Answer requests until a signal comes. Running jobs are then queued again."""
    if not (tokens := settings.tokens()) and not is_loopback(settings.host):
        raise ParameterError(
            f"Listening on {settings.host} needs a token. Give --token-file or SCALECLUST_TOKEN."
        )
    if where.metrics_port is not None or where.metrics_file:
        raise ParameterError(
            "The service has its metrics at /metrics, and takes no option for them."
        )
    where.check()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("scaleclust").setLevel(logging.WARNING if where.quiet else logging.INFO)
    service = Service(settings, replace(where, quiet=True))
    with _listening(settings.host, settings.port) as listener:
        service.supervisor.start()
        try:
            for entry in ENGINES.values():
                entry.estimator()().checked()
            # An access log would keep whatever a client puts in a URL, a token included.
            config = uvicorn.Config(
                create_app(service, tokens),
                access_log=False,
                log_level="warning",
                ws="none",
                timeout_graceful_shutdown=5,
            )
            # Scanning the imported modules again and again would stall the answers.
            gc.freeze()
            logging.getLogger(__name__).info(
                "listening on http://%s:%d", settings.host, settings.port
            )
            uvicorn.Server(config).run([listener])
        finally:
            service.supervisor.stop()


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as cause:
        raise ParameterError(f"Cannot listen on {host}:{port}: {cause.strerror}.") from cause
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
