"""Logging levels for each verbosity."""

import logging

from vchub.utils.log_config import configure_logging


def test_verbosity_sets_the_level_of_vchub_loggers_only():
    for verbosity, expected in [(2, logging.DEBUG), (1, logging.INFO), (0, logging.WARNING)]:
        configure_logging(verbosity)
        assert logging.getLogger("vchub.audio").getEffectiveLevel() == expected
        assert logging.getLogger("another_library").getEffectiveLevel() == logging.WARNING
