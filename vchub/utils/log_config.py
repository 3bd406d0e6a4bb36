"""Logging configuration for the command line. Importing the library configures nothing."""

import logging

VERBOSE_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


def configure_logging(verbosity: int) -> None:
    """Set how much vchub logs to standard error. A later call replaces an earlier one.

    Args:
        verbosity: 0 logs warnings as bare messages, which is Python's default. 1 adds INFO (model
            loads, downloads and stages) and 2 adds DEBUG, with the time and the logger's name.
            Other libraries' loggers stay at WARNING.
    """
    package_logger = logging.getLogger("vchub")
    if verbosity <= 0:
        package_logger.setLevel(logging.NOTSET)
        return
    package_logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
    logging.basicConfig(format=VERBOSE_FORMAT, datefmt="%H:%M:%S")
