"""Reading texts, tables and images."""
