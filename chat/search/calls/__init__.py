"""Answers that may call tools.

`loop` searches for any text, and then for the calls. `constraint` holds those to the model's
syntax, and `arguments` to each tool's schema.
"""
