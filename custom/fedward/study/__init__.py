"""Studies on one machine: preparing sites, choosing a transport, the demo."""
