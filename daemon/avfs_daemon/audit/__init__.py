"""SQL over the audit log."""
