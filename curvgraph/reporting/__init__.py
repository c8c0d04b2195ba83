"""What a user sees: figures, pages, terminal summaries and progress. It stores nothing."""
