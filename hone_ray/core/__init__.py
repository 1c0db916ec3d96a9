"""What every part shares: a run's study, table, notes and settings, and which rows are best."""
