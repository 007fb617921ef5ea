"""Ten studies, each of which answers one question with a figure, its data and a table.

A study is a module with three functions: `measure` runs trainmem and yields rows, `draw` makes the
figure from rows, and `tables` yields Markdown from them. The last two see only the saved CSV.
"""
