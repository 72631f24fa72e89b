"""Logging, the same in the daemon and its workers."""

import logging


def start() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
