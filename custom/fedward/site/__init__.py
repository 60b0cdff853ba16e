"""A hospital's side: request handlers, the gate and the ledger."""
