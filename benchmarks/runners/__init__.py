"""One small adapter for each library. Each imports only its library and the standard one."""
