"""`python -m beamchat`, for where pip's folder of commands is not on the PATH, as on Windows."""

from beamchat.cli import main

main()
