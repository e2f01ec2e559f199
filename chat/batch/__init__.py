"""A file of rows in, a resumable file of answers out."""
