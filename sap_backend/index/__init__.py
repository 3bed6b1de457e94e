"""A SQLite cache of definitions, edges and search text that fills as questions need it.

A question reads through a `view`, which hides what the caller may not read (`visibility`) and notes what it lacked
(`coverage_tracker`). `index` has the `crawler` fetch that and the `writer` store it, and then asks the question again.
"""
