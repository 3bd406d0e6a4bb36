"""Writing of Excel workbooks for tests."""

import openpyxl


def write_workbook(path, hidden=(), **sheets):
    """Write `sheets`, each a list of rows, and hide those whose names are in `hidden`."""
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path
