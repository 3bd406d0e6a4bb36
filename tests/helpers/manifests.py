"""Builders of manifest files."""

import csv


def write_csv(path, header, rows):
    """Write `rows` below `header`, whose column names are separated by spaces."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path
