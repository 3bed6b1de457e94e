"""A SQLite cache of definitions, edges and search text that fills as questions need it.

A question reads `rows` through a `view`, which keeps `notes` of what it lacked. `index` has the `crawler`
fetch that and the `writer` store it, and then asks the question again.
"""
