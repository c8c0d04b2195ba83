"""What a user sees: pages, figures, terminal summaries and progress. It knows no kind of run."""
