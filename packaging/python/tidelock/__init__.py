"""A fresh tidelock server for each test."""

from tidelock.server import ANNOTATIONS, BINARY, Clock, Server, ServerError

__all__ = ["ANNOTATIONS", "BINARY", "Clock", "Server", "ServerError"]
