"""What each device did, window by window and day by day.

Windows are appended to a journal as they arrive, copies and all, so that a commit writes few pages. Now and then they
are merged into each series' compressed blocks, and into the daily totals. Merging drops copies, so it can be repeated
after a crash. A reader merges the journal in memory, by the same code, and so sees what will be stored.
"""
