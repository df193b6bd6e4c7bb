"""Operating a supervisor from outside: its control socket, recovery, and `covey serve`."""
