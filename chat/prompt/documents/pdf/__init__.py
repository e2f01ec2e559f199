"""A PDF as text: its pages, and the values of its form."""
