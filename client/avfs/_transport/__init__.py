"""Reaching the daemon. The rest of the SDK sees only `connection.Connection`."""
