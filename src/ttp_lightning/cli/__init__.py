"""From the command line to a job: arguments, sweeps and error reporting."""
