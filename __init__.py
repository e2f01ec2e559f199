"""A chatbot that answers by beam search."""
