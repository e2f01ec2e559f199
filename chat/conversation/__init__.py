"""A chat's turns, their alternatives, and the files that they are saved in."""
