"""Who gets in, and how: passwords, TLS, tokens, limits on connections and the audit log."""
