"""What guards the promises of docs/compatibility.md. `make freeze` writes it, and tests/promises reads it."""
