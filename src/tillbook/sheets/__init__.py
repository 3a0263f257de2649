"""Reading CSV and JSON Lines files as people save them: in constant memory, exactly, and without guessing.

    sheet = Sheet(Lines(path), ["date", "account", "amount"])
    days, amounts = Dates(sheet, "date"), Numbers(sheet, "amount")
    for row in sheet:
        print(row.cell("account"), days.read(row), amounts.read(row))

Any row may raise `InvalidRequest`, also one that shows earlier rows to be in doubt: read them all before acting on any.
"""
