"""Readers of manifests (tables of cases, clips and votes) and of users' text files."""

from vchub.manifests.row import Row
from vchub.manifests.table import describe_missing_files, read_table
from vchub.manifests.text_files import DEFAULT_TABLE_LIMITS, TableLimits, decode_text, read_text
from vchub.manifests.workbook import WORKBOOK_SUFFIXES

__all__ = [
    "DEFAULT_TABLE_LIMITS",
    "WORKBOOK_SUFFIXES",
    "Row",
    "TableLimits",
    "decode_text",
    "describe_missing_files",
    "read_table",
    "read_text",
]
