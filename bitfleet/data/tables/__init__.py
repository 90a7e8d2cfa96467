"""Tables with named or numbered columns, whatever their format.

A `Sheet` gives the cells, `roles` says what each column is, and `table` turns the two into sources. These modules load
polars, so they are imported only when a table is read.
"""
