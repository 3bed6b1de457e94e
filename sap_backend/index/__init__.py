"""A SQLite cache of definitions, edges and search text that fills as questions need it.

A question reads through a `view`, which hides what the caller may not read (`visibility`) and notes what it lacked
(`requirements`, `coverage_tracker`). `index` turns that into `jobs`, in which the `crawler` fetches and the three
writers store, and then asks the question again. Between questions, the `sweep` keeps a large tenant fresh.
"""
