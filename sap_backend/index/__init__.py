"""A SQLite cache of definitions, edges and search text that fills as questions need it.

A question reads a `view`, which notes what it lacked. `index` has the `crawler` fetch that and the
`writer` store it, and then asks the question again.
"""
