"""What a user sees, for any kind of run: pages, figures, terminal summaries and progress bars."""
