"""What a job needs while it runs: its context, its device, and the work that stages share."""
