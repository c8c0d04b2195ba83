"""What every kind of run shares: its folder, record, tables, set-up and result."""
