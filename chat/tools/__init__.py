"""Tool calls, as far as the prompt and the search share them. beamchat never runs a tool.

`offer` reads the tools of a request. `syntax` says how a model writes a call, and `dialect` finds
that out from its chat template, and makes up for what the template lacks.
"""
