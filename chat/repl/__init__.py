"""The front end of `beamchat chat`: the line editor, slash commands and the loop."""
