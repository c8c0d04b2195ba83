"""Run folders and what they hold: records, journals and tables. It draws nothing."""
