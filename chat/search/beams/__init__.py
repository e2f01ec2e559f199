"""The beam search itself.

`loop` drives a step. `expansion` scores and ranks the beams' children, each group of them in `beam`
chooses among those, and `stream` says what text is final. `guard` keeps them from filler.
"""
