"""Every option, declared once: its kind, its checks, and where its value comes from."""
