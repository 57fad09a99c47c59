"""`sandbox up --from`, and `risk` held against what happens in such a sandbox."""
