"""Text into rows for a terminal: Markdown styled, code highlighted, lines wrapped."""
