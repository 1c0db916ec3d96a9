"""Where evaluations run: inline, in local processes, or on Ray."""
