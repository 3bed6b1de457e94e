"""A module for each tool whose answer has a layout of its own, named like the tool.

It defines `print_answer(out: Console, data: Row)`, and passes all text from a reply through `inert`, as
`table_of` and `cell_text` do. The next offset, the gaps and the warnings are printed for it.
"""
