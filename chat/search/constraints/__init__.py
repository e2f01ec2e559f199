"""What an answer must look like: a choice, a grammar, a quote or a phrase."""
